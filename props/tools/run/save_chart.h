#pragma once

// Each save's file operations, and what came of a fault at each.

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "props/findings/chart.h"
#include "props/harness/scenario.h"
#include "props/tools/run/reference.h"

namespace derail::props::job {

/// A fault that has struck, and the causes that the runs with it showed.
struct TriedFault {
  sim::Fault fault;
  std::set<std::string> causes;
};

/// The one fault that the outcome of `scenario` can be put down to, if there is such a one.
std::optional<sim::Fault> sole_fault(const Scenario& scenario);

/// Nothing if no fault was tried at an operation that changes files.
std::optional<Chart> save_chart(const Reference& reference, const std::vector<TriedFault>& tried);

}  // namespace derail::props::job
