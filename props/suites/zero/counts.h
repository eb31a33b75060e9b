#pragma once

// Reads off a one-hot model's weights how often each micro-batch counted.

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "props/suites/zero/transcript.h"
#include "props/suites/zero/workload.h"

namespace derail::props {

/// For each micro-batch, its counts in ascending order: one, unless ranks or parameters disagree.
using Counts = std::map<int, std::vector<double>>;

struct CountReading {
  /// Leaves out micro-batches that moved nothing.
  Counts counts;
  /// The first element that moved although no micro-batch has a gradient for it.
  std::optional<WeightChange> stray;
};

/// What one call did to `before`.
CountReading read_counts(const ZeroPlan& plan, const Weights& before, const Row& row);
/// Once each, but for those that use no trainable weight on any rank.
Counts counts_of_one(const ZeroPlan& plan, std::span<const int> micro_batches);
/// Such as "0, 1 once; 2 twice".
std::string describe_counts(const Counts& counts);

void apply_changes(const Row& row, Weights& weights);

}  // namespace derail::props
