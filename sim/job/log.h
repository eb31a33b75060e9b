#pragma once

// What one job did. A job is one start of the user's command, on all its ranks.

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "sim/fault_plan.h"
#include "sim/job/file_history.h"
#include "sim/job/gradient_log.h"
#include "sim/job/loader_log.h"
#include "sim/job/saved_files.h"

namespace derail::sim::job {

/// The pass over a DataLoader that a step has trained on.
struct StepLoader {
  LoaderFacts facts;
  /// Tells the passes of one rank and job apart.
  std::int64_t pass = 0;
  /// Those that it has given since the last step. A loader may be a batch ahead of the model.
  std::vector<std::string> indexes;

  bool operator==(const StepLoader&) const = default;
};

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
  /// With Observation::samples: each one's index in its dataset, or an empty text if not known.
  std::vector<std::string> sample_indexes;
  /// Of every forward that a backward reached.
  std::string inputs, generators, outputs;
  std::string buffers;
  CodePlace place;
  /// Whether it leaves NaN or infinite weights that the job did not start with on purpose.
  bool is_finite = true;
  /// The backwards that have reached one model since the last step.
  std::int64_t micro_batches = 0;
  /// At its first forward: a digest of each global generator, by its module.
  std::map<std::string, std::string> first_generators;
  std::optional<StepLoader> loader;

  bool operator==(const OptimizerStep&) const = default;
};

/// A few of the weights that optimizers update, by how many each optimizer has in all.
using SampledWeights = std::map<std::int64_t, std::vector<double>>;

/// What a rank trains with, as sim/job/python/observe/setup.py has seen it.
struct Setup {
  std::string framework, version;
  std::set<std::string> strategies;
  std::string precision;
  /// Each says what ran in the place of a kernel for GPUs.
  std::set<std::string> stand_ins;
  /// Of the parameters, whole and as this rank holds them.
  std::set<Shape> shapes;
  /// The framework's settings. Each is 0 if it has no such setting.
  std::int64_t accumulation = 0, micro_batch = 0;
  /// What it has loaded before it trained: "optimizer", "scheduler", "scaler", or a generator.
  std::set<std::string> restored;
  std::string torch_version;
};

struct RankLog {
  std::vector<OptimizerStep> steps;
  SampledWeights first_weights, last_weights;
  GradientLog gradients;
  Setup setup;
  LoaderLog loaders;

  std::int64_t updates() const { return steps.empty() ? 0 : steps.back().update; }
};

/// Where something went wrong, in words that stay the same from run to run.
struct Site {
  /// CodePlace::function.
  std::string function;
  /// The name_pattern of a file, as the user knows it; or empty.
  std::string file;

  auto operator<=>(const Site&) const = default;
};

struct InjectedError {
  /// As a line of the story.
  std::string text;
  Site site;
  /// Whether a thread other than the main one met it.
  bool in_background = false;
};

/// Changes to files that the job then left behind it: every rank trained on or ended well, and no
/// background thread was still at work. A save is one of these, and so is a line of a log.
struct FileWrite {
  /// The job had made this many updates when it began.
  std::int64_t after_update = 0;
  /// What it made or wrote, and left; by path.
  std::vector<WrittenFile> files;
  std::vector<WrittenFile> removed;
  /// The first, if there was any.
  std::optional<InjectedError> error;
};

/// A call at which a fault could strike.
struct FaultPoint {
  Fault address;
  EffectSet effects;
  /// The same for calls that do the same thing, at any update.
  std::string kind;
  std::int64_t after_update = 0;
  bool changes_files = false;
  /// The same call, for a fault that strikes its rank's machine.
  Fault address_of_machine;
};

/// Where the machines of a job are at odds over a file. Each is a sentence on the first, or empty.
struct MachineConflicts {
  /// One needs a file that only another's disk has.
  std::string lacked;
  /// One has been answered from an NFS cache that is out of date, since the last update.
  std::string stale;
  /// Two write one file in the same save.
  std::string written_by_two;
};

enum class JobEnd : std::uint8_t {
  finished,  ///< Every rank exited with 0.
  failed,
  killed,
  hung,
  mismatched,  ///< Ranks made different collective calls.
  edited,      ///< A rank wrote to the output of a collective in flight.
  refused,     ///< It needs something that derail cannot give.
  too_long,    ///< In real time.
  endless,     ///< It makes more updates than a job may.
};

struct JobLog {
  std::vector<RankLog> ranks;
  int machines = 1;
  std::vector<FileWrite> writes;
  /// What it had made or written since the last of those, when it ended.
  std::vector<WrittenFile> unfinished;
  /// The paths that earlier jobs had left for it.
  std::set<std::string> files_found;
  /// Whether the run's files were read at its end, and what they held.
  bool is_read = false;
  std::vector<SavedFile> saved;
  /// What earlier jobs wrote, and this one opened to read before it trained.
  std::set<std::string> files_read;
  /// The same for files that were there before the run, but for programs and libraries. It has one
  /// for each name_pattern.
  std::map<std::string, std::string> originals_read;
  /// The name_pattern of each path that it changed, or tried to.
  std::set<std::string> changed;
  /// A file that may hold tensors, and that it left in TMPDIR, /dev/shm or a cache after its first
  /// update; as the user knows it.
  std::string saved_elsewhere;
  /// Those that it made before it loaded a checkpoint over them. `ranks` does not have them.
  std::int64_t updates_thrown_away = 0;
  /// Each is a sentence, with its place.
  std::set<std::string> refused_connections;
  std::vector<FaultPoint> points;
  JobEnd end = JobEnd::finished;
  /// Why it ended as it did, in lines.
  std::string problem;
  Site problem_site;
  /// If a rank failed first: the index in the trace of the event that says so.
  std::optional<std::size_t> failure_event;
  /// The frames of that rank's exception, outermost first, and the end of its text if that is long.
  std::vector<std::string> traceback;
  /// The end of what the rank that failed had printed.
  std::string output;
  /// Whether an error was injected, or a signal sent.
  bool disturbed = false;
  bool got_sigterm = false;
  /// Whether it `hung` in that a collective's timeout expired.
  bool has_timed_out = false;
  MachineConflicts conflicts;
  bool lost_power = false;
  /// The collective that the job most likely used too early, if it did.
  std::string late_collective;
  Site late_collective_site;
  double real_seconds = 0;
};

}  // namespace derail::sim::job
