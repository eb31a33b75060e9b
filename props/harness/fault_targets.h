#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "props/harness/scenario.h"

namespace derail::props {

/// What a fault's `task` and `during` can name in one suite, whatever the workload. The word "N"
/// stands for a number, as in "rank N".
struct FaultTargets {
  std::vector<std::string_view> tasks;
  std::vector<std::string_view> activities;
  /// Some effects strike only real processes, and others only simulated storage.
  bool has_real_processes = false;
};

/// Throws UsageError for a fault, a hold or a choice whose address no run of the suite could have.
void require_possible_addresses(const Scenario& scenario, const FaultTargets& targets);

}  // namespace derail::props
