#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "model/text/json.h"
#include "props/harness/draw.h"
#include "props/harness/fault_targets.h"
#include "props/harness/guide.h"
#include "props/harness/run.h"
#include "props/harness/scenario.h"

namespace derail::props {

/// What the user has fixed; generators vary the rest.
struct SearchSpace {
  /// A DeepSpeed config to search around, already known to be valid.
  std::optional<Json> config;
  std::optional<sim::Profile> storage;
  /// Gradient accumulation steps. It overrides the config's.
  std::optional<std::int64_t> gas;
};

/// A family of scenarios and the invariants that they check. Stateless.
class Suite {
 public:
  virtual ~Suite() = default;
  virtual std::string_view name() const = 0;
  /// Besides those of props/harness/invariant.h.
  virtual std::vector<Invariant> invariants() const = 0;
  /// Fills in the workload, the storage and the faults.
  virtual Scenario generate(Draw& draw, const SearchSpace& space) const = 0;
  /// Valid workloads that are one step simpler, the boldest cuts first. Repeating this must come
  /// to an end. Faults and schedule are shrunk by the caller.
  virtual std::vector<Json> simpler(const Json& workload) const = 0;
  /// Throws UsageError, through `workload`, if that is malformed.
  virtual void run(const JsonView& workload, Run& run) const = 0;

  /// Does what all runs of `workload` share, before workers are forked. Throws as `run` does.
  virtual void prepare(const JsonView& /*workload*/) const {}

  /// Whether a config, an accumulation and a device mean anything to it.
  virtual bool tests_engine() const { return false; }
  /// Whether it tests the part of the reference that `bug` is planted in.
  virtual bool can_catch(const Bug& bug) const {
    return std::ranges::count(invariants(), bug.invariant, &Invariant::name) > 0;
  }
  /// Nothing if any address is to be accepted.
  virtual std::optional<FaultTargets> fault_targets() const { return std::nullopt; }
};

/// A numbered set of small scenarios, for exhaustive search.
struct Enumeration {
  std::uint64_t size = 0;
  /// Nothing for a number that stands for no valid scenario.
  std::function<std::optional<Scenario>(std::uint64_t)> at;
};

/// A suite, and how a search uses it.
struct ListedSuite {
  const Suite* suite = nullptr;
  /// Its runs in each round of a search of all suites. Cheaper ones get more.
  int share = 1;
  /// Its scenarios for an exhaustive search, if it has any, given the longest call sequence.
  std::function<Enumeration(int length)> enumerate;
  /// Whether such a search also tries every schedule and crash point of each.
  bool explores = false;
  /// Null if its scenarios are only ever drawn afresh.
  const Guide* guide = nullptr;
  /// Scenarios with two jobs, of which an exhaustive search tries each run within a few detours.
  std::function<std::vector<Scenario>()> races;
};

}  // namespace derail::props
