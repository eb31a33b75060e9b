#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "props/harness/execute.h"

namespace derail::props {

using Counts = std::map<std::string, std::uint64_t, std::less<>>;

/// What a search has covered. Adding tallies in any order gives the same result.
struct Tally {
  std::uint64_t runs = 0;
  std::uint64_t events = 0;
  std::uint64_t digest = 0;
  Counts suites;
  Counts storage;
  Counts faults;
  Counts invariants;
  Counts probes;
  /// The runs that needed each.
  Counts excuses;

  void add(std::uint64_t item, const Scenario& scenario, const Outcome& outcome);
  /// Moves this process's probe hits into the tally.
  void collect_probes();

  Json to_json() const;
  void add_json(const Json& other);
};

}  // namespace derail::props
