#pragma once

// The runs of one scenario in an exhaustive search.

#include <cstdint>
#include <functional>
#include <optional>

#include "props/harness/execute.h"

namespace derail::props {

/// Is given each run, as a scenario that repeats it under the outcome's recording. Returns whether
/// to go on.
using Visit = std::function<bool(const Scenario&, const Outcome&)>;

/// Every schedule within `preemptions`: with no crash, then with a kill and with a power loss at
/// each call. False if `visit` stopped it.
bool explore_crash_points(const Suite& suite, Scenario scenario, const RunOptions& options,
                          int preemptions, const Visit& visit);

struct RaceCounts {
  std::uint64_t scenarios = 0;
  std::uint64_t runs = 0;
  /// See sim::DetourWalk::reduced.
  std::uint64_t reduced = 0;
};

/// Every run within `detours`, as sim::DetourWalk makes them, up to the first that fails. Only that
/// one comes with a scenario that repeats it. Nothing if it ended early.
std::optional<RaceCounts> explore_detours(const Suite& suite, const Scenario& scenario,
                                          RunOptions options, int detours, const Visit& visit);

}  // namespace derail::props
