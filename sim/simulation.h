#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "sim/check.h"
#include "sim/world.h"

namespace derail::sim {

/// The public face of a World.
class WorldSimulation final : public Simulation {
 public:
  explicit WorldSimulation(World& world);

  /// Calls `body`, up to its first violation.
  void play(const std::function<void(Simulation&)>& body);
  /// Runs the ranks that `start` starts.
  bool run_started(const std::function<void(World&)>& start);
  /// Empty if all held.
  const std::string& violated() const { return violated_; }

  bool run_ranks(int world_size, const std::function<void(const Env&)>& main) override;
  void require(const std::string& invariant, bool holds, const std::string& explanation) override;
  void always(const std::string& invariant, std::function<bool()> holds) override;
  void note(const std::string& text) override { world_.note(text); }
  Storage& storage() override { return *storage_; }
  void lose_power() override;
  void stop_faults() override { world_.faults().stop(); }
  std::uint64_t pick(std::uint64_t bound) override { return world_.choices().pick(bound); }

 private:
  void fail(const std::string& invariant, const std::string& explanation);
  void check_standing_invariants();

  World& world_;
  std::unique_ptr<Storage> storage_;
  std::vector<std::pair<std::string, std::function<bool()>>> standing_;
  std::string violated_;
};

}  // namespace derail::sim
