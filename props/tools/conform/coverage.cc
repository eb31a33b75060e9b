#include "props/tools/conform/coverage.h"

#include "props/tools/conform/loop_features.h"

namespace derail::props::conform {

void Coverage::add(const Case& test, const std::set<int>& finished) {
  if (finished.empty()) return;
  ++loops;
  stages.insert(finished.begin(), finished.end());
  gas.insert(test.loop.gas);
  features.merge(features_of(test.loop).all());
  settings.insert(test.settings.begin(), test.settings.end());
}

Coverage Coverage::missing(const Description& target) const {
  Coverage left;
  for (const int stage : target.searched_stages()) {
    if (!stages.contains(stage)) left.stages.insert(stage);
  }
  for (int value = 1; value <= kLargestDrawnGas && !target.gas; ++value) {
    if (!gas.contains(value)) left.gas.insert(value);
  }
  for (const FeatureMeaning& feature : feature_meanings()) {
    if (!features.contains(feature.name)) left.features.emplace(feature.name);
  }
  if (target.config ? target.config->managed : !target.unmanaged) left.features.erase("unmanaged");
  for (const Probe probe : {Probe::plain, Probe::model, Probe::optimizer}) {
    for (const Words& variant : target.variants_of(probe)) {
      left.settings.merge(without(variant, settings));
    }
  }
  return left;
}

}  // namespace derail::props::conform
