#pragma once

// Names for what a loop does. They say whether a framework documents the loop, and they name the
// cause of a finding.

#include <string_view>
#include <vector>

#include "props/tools/conform/case.h"

namespace derail::props::conform {

struct LoopFeatures {
  /// How the loop forms its windows, such as "manual-boundary".
  Words styles;
  /// What else it does, such as "zero_grad-in-window".
  Words departures;

  Words all() const { return united(styles, departures); }
  /// What to blame if the loop goes wrong. A style is blamed only if there is nothing else.
  Words cause() const;
  auto operator<=>(const LoopFeatures&) const = default;
};

/// The contract must allow every op of `loop`.
LoopFeatures features_of(const Loop& loop);

struct FeatureMeaning {
  std::string_view name;
  std::string_view meaning;
};
const std::vector<FeatureMeaning>& feature_meanings();

}  // namespace derail::props::conform
