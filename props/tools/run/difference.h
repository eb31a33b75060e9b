#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "model/text/json.h"
#include "props/tools/run/causes.h"
#include "sim/job/log.h"

namespace derail::props::job {

struct Difference {
  const Cause* cause = nullptr;
  /// The first thing that differs, and how much that matters, in lines.
  std::string text;
  /// Each update beside the uninterrupted run's, as ReportCase::figures has it; or null.
  Json comparison;
  /// If it is not set, the finding is placed at the job's first step.
  std::optional<sim::job::Site> site;
  /// Which job of the run shows it, from 1.
  int job = 1;
  /// From what the job was seen to do. If it is empty, the cause's own applies.
  std::string advice;
};

/// "train.py resume > load, checkpoint-N/state.pt".
std::string text_of(const sim::job::Site& site);

/// Compares `job` with the uninterrupted run from the steps `first`, one for each rank. Only what
/// changes the weights or rank 0's buffers counts, and the length of a job that ran to its end.
std::optional<Difference> find_difference(const sim::job::JobLog& uninterrupted,
                                          const std::vector<std::size_t>& first,
                                          const sim::job::JobLog& job);

}  // namespace derail::props::job
