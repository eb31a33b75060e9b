#pragma once

// The samples that a restart on other ranks still owes the epoch in which the job was stopped.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "props/tools/run/difference.h"

namespace derail::props::job {

/// What all ranks train on in one update. Ranks that have the same batch count once.
struct GlobalBatch {
  /// As OptimizerStep's `samples` and `sample_indexes`.
  std::vector<std::string> rows, indexes;
  /// Of the first rank that has a loader.
  std::optional<sim::job::StepLoader> loader;
  /// Whether the job takes that pass to its end, and whether it draws with replacement.
  bool is_in_whole_pass = false;
  bool replaces = false;
};

/// By update, from the first. `job` has had Observation::samples.
std::vector<GlobalBatch> global_batches(const sim::job::JobLog& job);

struct EpochComparison {
  std::optional<Difference> finding;
  /// How many of the samples that were left have come once.
  std::int64_t samples = 0;
  /// Why they cannot be followed, if they cannot.
  std::string obstacle;
};

/// `restart` has run to its end, from the weights after `saved` updates of `uninterrupted`. Its
/// last batch of the epoch may be padded, or dropped.
EpochComparison compare_rest_of_epoch(const std::vector<GlobalBatch>& uninterrupted,
                                      std::int64_t saved, const std::vector<GlobalBatch>& restart);

}  // namespace derail::props::job
