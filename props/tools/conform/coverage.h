#pragma once

#include <cstdint>
#include <set>

#include "props/tools/conform/target.h"

namespace derail::props::conform {

/// What a search has put to the test. Only a loop that ran to its end counts: one that is refused
/// says nothing of what its other features would have done.
struct Coverage {
  std::uint64_t loops = 0;
  std::set<int> stages;
  std::set<int> gas;
  Words features;
  Words settings;

  /// `finished` has the stages that ran the case to its end.
  void add(const Case& test, const std::set<int>& finished);
  /// What `target` offers a search and this one did not cover. Its `loops` is 0.
  Coverage missing(const Description& target) const;
};

/// Unless it is fixed, the accumulation is drawn from 1 to this.
inline constexpr int kLargestDrawnGas = 4;

}  // namespace derail::props::conform
