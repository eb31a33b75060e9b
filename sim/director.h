#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "sim/choices.h"
#include "sim/fault.h"
#include "sim/footprint.h"

namespace derail::sim {

/// What happens next: a task goes on to its next point, or a late request lands.
struct Move {
  bool is_landing = false;
  /// Of the task, or of the request.
  std::uint32_t id = 0;

  bool operator==(const Move&) const = default;
};

/// A strategy that also places the faults and the landings of a run, and sees what each move
/// touches. It takes over at Scheduler::direct_from_here.
class Director {
 public:
  virtual ~Director() = default;
  /// One of `moves`, of which the first is the plainest. With `first_is_running` that one is the
  /// task which moved last.
  virtual Move next_move(std::span<const Move> moves, bool first_is_running) = 0;
  /// Nothing, or one of `effects`.
  virtual std::optional<Effect> next_fault(std::span<const Effect> effects) = 0;
  /// Of the latest move.
  virtual Footprint& footprint() = 0;
};

}  // namespace derail::sim
