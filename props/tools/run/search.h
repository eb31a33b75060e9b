#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "model/os/temporary_directory.h"
#include "props/harness/search.h"
#include "props/tools/run/plan.h"
#include "props/tools/run/save_chart.h"

namespace derail::props::job {

/// A run that shows one cause at one place.
struct JobFailure {
  FailedRun run;
  sim::job::Site site;
  /// False if the same run, made again, did not show it.
  bool repeats = true;
  std::vector<sim::Event> events;
  /// As ReportCase's.
  Json figures;
  /// Where keep_job has put its jobs. Empty if it does not repeat.
  std::string kept_in;
};

struct JobSearchResult {
  /// Those that made a run.
  std::map<const Check*, CheckTally> checks;
  /// For each cause and place, the earliest run. The first of each cause is shrunk.
  std::vector<JobFailure> failures;
  /// Each once.
  std::vector<TriedFault> faults;
  /// Those of all runs, and how many of them came from the memo.
  std::uint64_t jobs = 0, jobs_not_started = 0;
  /// Runs that failed with short cuts, and passed when all their jobs were started.
  std::uint64_t overruled_runs = 0;
  /// Holds each JobFailure::kept_in.
  std::shared_ptr<TemporaryDirectory> kept;
};

/// Makes the first `runs` runs of `plan`, or those that `workers` has time for. Throws Error.
JobSearchResult search_job(const Plan& plan, std::uint64_t runs, WorkPlan workers);

}  // namespace derail::props::job
