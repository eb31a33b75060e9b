#include "sim/simulation.h"

#include <fmt/format.h>

#include "sim/storage/disk.h"

namespace derail::sim {

WorldSimulation::WorldSimulation(World& world) : world_(world), storage_(world.disk().inspect()) {
  world_.scheduler().on_event([this] { check_standing_invariants(); });
}

void WorldSimulation::play(const std::function<void(Simulation&)>& body) {
  try {
    body(*this);
  } catch (const Killed&) {
    // How a violation leaves the body.
  } catch (const std::exception& error) {
    fail("no-crash", fmt::format("the check threw: {}", error.what()));
  }
  // They refer to the body's variables.
  standing_.clear();
}

bool WorldSimulation::run_ranks(int world_size, const std::function<void(const Env&)>& main) {
  return run_started([&](World& world) { world.start_ranks(world_size, main); });
}

bool WorldSimulation::run_started(const std::function<void(World&)>& start) {
  if (!violated_.empty()) throw Killed();
  start(world_);
  const Ending ending = world_.run();
  if (const auto crash = ending.crash()) fail("no-crash", *crash);
  if (ending.mismatch) fail("collectives-match", *ending.mismatch);
  if (ending.deadlock) fail("no-deadlock", *ending.deadlock);
  if (!violated_.empty()) throw Killed();
  return ending.all_returned();
}

void WorldSimulation::require(const std::string& invariant, bool holds,
                              const std::string& explanation) {
  if (holds) return;
  if (world_.scheduler().caller_alive()) fail(invariant, explanation);
  throw Killed();
}

void WorldSimulation::always(const std::string& invariant, std::function<bool()> holds) {
  standing_.emplace_back(invariant, std::move(holds));
}

void WorldSimulation::lose_power() {
  world_.note("power loss");
  world_.scheduler().lose_power();
  world_.scheduler().throw_if_killed();
}

void WorldSimulation::fail(const std::string& invariant, const std::string& explanation) {
  if (!violated_.empty()) return;
  violated_ = invariant.empty() ? "unnamed" : invariant;
  world_.scheduler().record(EventKind::violation, explanation);
  world_.scheduler().kill_all();
}

void WorldSimulation::check_standing_invariants() {
  for (const auto& [invariant, holds] : standing_) {
    if (!violated_.empty()) return;
    try {
      if (!holds()) fail(invariant, "it fails after: " + world_.trace().events().back().text);
    } catch (const std::exception& error) {
      fail(invariant, fmt::format("checking it threw: {}", error.what()));
    }
  }
}

}  // namespace derail::sim
