#pragma once

// The run's file operations, and what the check made of a crash at each.

#include <span>
#include <string_view>

#include "props/findings/chart.h"
#include "props/tools/crash/checker.h"
#include "props/tools/crash/plan.h"

namespace derail::props::crash {

/// `verdicts` has one for each of the plan's states, which is null if that was not tried.
/// `announces` is as for `explain`.
Chart operation_chart(const sim::RecordedRun& run, CrashModel model, const Plan& plan,
                      std::span<const Verdict* const> verdicts, std::string_view announces);

}  // namespace derail::props::crash
