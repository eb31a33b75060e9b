#pragma once

// What one job did. A job is one start of the user's command, on all its ranks.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "sim/fault_plan.h"
#include "sim/job/gradient_log.h"

namespace derail::sim::job {

/// One call of an optimizer's step(). Its texts are digests, but for `rates` and `place`.
struct OptimizerStep {
  /// The rank's update that it belongs to, from 1. Steps with no backward between them share one.
  std::int64_t update = 0;
  /// The parameters that it updates: how many numbers, which tells optimizers apart, and digests.
  std::int64_t size = 0;
  std::string before, after;
  std::string rates;
  std::string optimizer;
  /// What the first forward of each backward was given, whole and row by row.
  std::string batches;
  std::vector<std::string> samples;
  /// Of every forward that a backward reached.
  std::string inputs, generators, outputs;
  std::string buffers;
  std::string place;
};

/// A few of the weights that optimizers update, by how many each optimizer has in all.
using SampledWeights = std::map<std::int64_t, std::vector<double>>;

struct RankLog {
  std::vector<OptimizerStep> steps;
  SampledWeights first_weights, last_weights;
  GradientLog gradients;

  std::int64_t updates() const { return steps.empty() ? 0 : steps.back().update; }
};

/// Sizes, by path from the job's directory.
using FileSizes = std::map<std::string, std::uint64_t>;

/// Changes to the directory that the job then left behind it: every rank trained on or ended well,
/// and no background thread was still at work. A save is one of these, and so is a line of a log.
struct Writing {
  /// The job had made this many updates when it began.
  std::int64_t after_update = 0;
  /// Those that it made or replaced. One that only grew is left out.
  FileSizes files;
  /// Those that it made and then removed.
  FileSizes removed;
  std::string place;
  /// The first error that was injected into it, as a line of the story.
  std::string error;
  /// Whether a thread other than the main one met that error.
  bool failed_in_background = false;
};

/// A call at which a fault could strike.
struct FaultPoint {
  Fault address;
  EffectSet effects;
  /// The same for calls that do the same thing, at any update.
  std::string kind;
  std::int64_t after_update = 0;
  bool changes_files = false;
};

enum class JobEnd : std::uint8_t {
  finished,  ///< Every rank exited with 0.
  failed,
  killed,
  hung,
  mismatched,  ///< Ranks made different collective calls.
  edited,      ///< A rank wrote to the output of a collective in flight.
  refused,     ///< It needs something that derail cannot give.
  too_long,
};

struct JobLog {
  std::vector<RankLog> ranks;
  std::vector<Writing> writings;
  /// What earlier jobs wrote, and this one opened to read before its first update.
  FileSizes files_read;
  /// The names that it made directly in its directory, in order.
  std::vector<std::string> entries_made;
  std::vector<FaultPoint> points;
  JobEnd end = JobEnd::finished;
  /// Why it ended as it did, in lines.
  std::string problem;
  /// The end of what the rank that failed had printed.
  std::string output;
  /// Whether an error was injected, or a signal sent.
  bool disturbed = false;
  bool got_sigterm = false;
  bool lost_power = false;
  /// The collective that the job most likely used too early, if it did.
  std::string late_collective;
  double real_seconds = 0;
};

}  // namespace derail::sim::job
