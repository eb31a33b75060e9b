#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "props/harness/execute.h"

namespace derail::props {

/// A simpler scenario, with a recorded schedule, in which the same invariant fails. `failing` must
/// fail. Takes at most `budget_runs` runs.
Scenario shrink(const Suite& suite, const Scenario& failing, const RunOptions& options,
                std::uint64_t budget_runs = 1500);

/// Copies of `items` with one stretch cut out: halves first, single items last.
template <typename T>
std::vector<std::vector<T>> with_stretches_cut(const std::vector<T>& items) {
  std::vector<std::vector<T>> results;
  for (std::size_t length = (items.size() + 1) / 2; length > 0; length /= 2) {
    for (std::size_t start = 0; start < items.size(); start += length) {
      auto& rest = results.emplace_back(items.begin(), items.begin() + start);
      rest.insert(rest.end(), items.begin() + std::min(start + length, items.size()), items.end());
    }
  }
  return results;
}

}  // namespace derail::props
