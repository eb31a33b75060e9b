#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "props/tools/crash/name_patterns.h"
#include "props/tools/crash/state.h"

namespace derail::props::crash {

struct PlannedState {
  State state;
  /// The fingerprint of its tree.
  std::uint64_t tree = 0;
  /// What was being changed at the death, or what the power loss strikes.
  PatternId pattern = 0;
};

/// What a crash at one point can leave. The plan has each state once, for only one of its points.
struct PointStates {
  /// Each is the fingerprint of a tree, and how much had been printed. It may come twice.
  std::vector<std::pair<std::uint64_t, std::uint64_t>> states;
  /// False if the listing has not got to all of them.
  bool whole = false;
};

struct Plan {
  /// The final state, and then the others in the order of trying: death and power loss take turns,
  /// as do the patterns, and what the check reads gets three turns in four. No two have both the
  /// same tree and the same output.
  std::vector<PlannedState> states;
  /// By fingerprint, the last way in which process death alone leaves that tree.
  std::map<std::uint64_t, State> by_death;
  /// By point, and then by CrashModel. Those of a power loss are the ones that lose something.
  std::vector<std::array<PointStates, 2>> by_point;
  /// False if time or memory ran out before all states were listed.
  bool whole = true;
  /// The patterns that the listing did not get to.
  std::set<PatternId> unlisted;
  /// Whether some point had too many unsynced operations to list all their subsets.
  bool sampled = false;
};

/// Lists the states in which `run` can be left, coarsely at first and then ever more finely.
/// `should_stop` is asked often; a few states of each model are listed whatever it says.
Plan make_plan(const sim::RecordedRun& run, CrashModel model, const NamePatterns& patterns,
               Fingerprints& fingerprints, const std::function<bool()>& should_stop);

}  // namespace derail::props::crash
