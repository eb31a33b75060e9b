#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <vector>

#include "props/tools/crash/state.h"

namespace derail::props::crash {

struct PlannedState {
  State state;
  /// The fingerprint of its tree.
  std::uint64_t tree = 0;
};

struct Plan {
  /// Likeliest first. No two have both the same tree and the same output.
  std::vector<PlannedState> states;
  /// By fingerprint, the last way in which process death alone leaves that tree.
  std::map<std::uint64_t, State> by_death;
  /// False if time or memory ran out before the unlikeliest states were listed.
  bool whole = true;
  /// Whether some point had too many unsynced operations to list all their subsets.
  bool sampled = false;
};

/// Lists the states in which `run` can be left. `should_stop` is asked often.
Plan make_plan(const sim::RecordedRun& run, CrashModel model, Fingerprints& fingerprints,
               const std::function<bool()>& should_stop);

}  // namespace derail::props::crash
