#pragma once

// The run's file operations, and what the check made of a crash at each.

#include <functional>
#include <span>
#include <string_view>

#include "props/findings/chart.h"
#include "props/tools/crash/checker.h"
#include "props/tools/crash/plan.h"

namespace derail::props::crash {

/// `verdicts` has one for each of the plan's states, which is null if that was not tried. `known`
/// gives that of any other state in the same way. `announces` is as for `explain`.
Chart operation_chart(const sim::RecordedRun& run, const Plan& plan,
                      std::span<const Verdict* const> verdicts,
                      const std::function<const Verdict*(const State&)>& known,
                      std::string_view announces);

}  // namespace derail::props::crash
