#pragma once

#include <cstdint>

#include "props/harness/execute.h"

namespace derail::props {

/// `failing` with no schedule, and in its place the few holds, choices and crash rules under which
/// the same invariant fails. If no script gives the failure, `failing` as it is. Takes at most
/// `budget_runs` runs, and a few to start.
Scenario with_script(const Suite& suite, const Scenario& failing, const RunOptions& options,
                     std::uint64_t budget_runs = 1500);

}  // namespace derail::props
