#pragma once

#include <optional>
#include <string>
#include <vector>

#include "props/harness/execute.h"

namespace derail::props {

struct Replay {
  /// With the schedule of the run that `outcome` is of: the failing one, or else the first.
  Scenario scenario;
  Outcome outcome;
  int runs = 0;
  /// Each way in which the scenario did not do what it says.
  std::vector<std::string> notes;
  /// Nothing failed, and no run did all that the scenario's faults, script and probes ask for.
  bool is_stale = false;
  /// RunOptions::only_invariant of that run.
  std::string only_invariant;
};

/// Whether a stale replay of it counts as a failure. A file that a search wrote is spared, since
/// mending its bug may well remove the calls that it names.
bool must_not_be_stale(const Scenario& scenario);

/// Runs a scenario under its own schedule. If it has none, or a recorded one that the code no
/// longer fits, it is also run under others until one fails. `keep_going` is asked before each of
/// those.
Replay replay(const Suite& suite, const Scenario& scenario, const RunOptions& options,
              const std::function<bool()>& keep_going);

}  // namespace derail::props
