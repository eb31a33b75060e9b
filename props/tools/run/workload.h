#pragma once

#include <chrono>
#include <set>
#include <string>
#include <vector>

#include "model/text/json.h"
#include "sim/job/storage_kind.h"

namespace derail::props::job {

inline constexpr int kMaxRanks = 64;
inline constexpr int kMaxJobsInRun = 8;
/// Each costs the job's imports once more.
inline constexpr int kMaxResumeCounts = 8;
/// For a second form that has as many ranks as the first.
inline constexpr int kSameRanks = -1;

/// The user's job, as the command line gives it. Paths are from the current directory.
struct JobSpec {
  /// "{}" in it stands for the directory.
  std::vector<std::string> command;
  /// 0 for as many as the command starts.
  int ranks = 0;
  /// The folder that paths in stories are from, and that "{}" then stands for; or empty.
  std::string directory;
  /// "{latest}" in them stands for the newest checkpoint.
  std::vector<std::string> resume_arguments;
  std::chrono::milliseconds time_limit{60'000};
  bool on_gpu = false;
  /// A second form of the job: what is added to its arguments, and its ranks, or 0 if it has none.
  std::vector<std::string> other_arguments;
  int other_ranks = 0;
  /// The variables whose values are to replace ${VARIABLE} in its words.
  std::set<std::string> secrets;
  /// 0 for as many as the command's launcher expects.
  int machines = 0;
  sim::job::StorageKind storage = sim::job::StorageKind::shared;
  /// The other numbers of ranks on which it is to be resumed.
  std::set<int> resume_ranks;

  /// Whether the command has "{}".
  bool has_braces() const;
  auto operator<=>(const JobSpec&) const = default;
};

/// How one job of a run departs from the user's command.
struct JobForm {
  int ranks = kSameRanks;
  std::vector<std::string> more_arguments;
};

class Check;

struct Workload {
  JobSpec job;
  /// How often the job is started, each time after the last has ended or died.
  int jobs = 1;
  /// The check that observes and judges this run in its own way, if any. See Check::watch.
  const Check* watcher = nullptr;
  /// Which cause to tell of, if the run shows several.
  std::string cause;
  /// Which place of that cause to tell of, as text_of has it.
  std::string place;
  /// Those of each job after the first: one of JobSpec::resume_ranks.
  int restart_ranks = kSameRanks;
};

/// Throws UsageError if the job's storage cannot lose power.
void require_one_disk(const JobSpec& job);

Json to_json(const Workload& workload);
/// Throws UsageError.
Workload read_workload(const JsonView& view);

}  // namespace derail::props::job
