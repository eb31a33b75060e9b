#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "sim/director.h"

namespace derail::sim {

/// Walks, depth first, through every directed run with at most `bound` *detours* from the plainest:
/// another move than the first on offer, a crash, a late request, or an outcome other than the
/// first two. A run has at most one crash and one late request. Ranks of one job must not be in it,
/// since collectives leave no footprints.
///
/// It leaves out runs by partial-order reduction. Say that a task is preempted just after one of
/// its steps, and that in all the runs which follow from there, nothing that happens before it goes
/// on conflicts with that step. Then to preempt it just before the step gives the same runs again.
///
///   DetourWalk walk(bound);
///   do run(walk.strategy()); while (walk.advance());
class DetourWalk {
 public:
  explicit DetourWalk(int bound, bool reduces = true) : bound_(bound), reduces_(reduces) {}

  /// For the current run, which it can make again. The walk must outlive it.
  std::unique_ptr<Strategy> strategy();
  /// False when every run has been made.
  bool advance();
  /// The preemptions that were left out, each with all the runs that would follow from it.
  std::uint64_t reduced() const { return reduced_; }

 private:
  class Walker;
  struct Step {
    Move move;
    Footprint footprint;
  };
  struct Preemption {
    Move move;
    /// All that happens before the preempted task goes on, over the runs so far.
    Footprint meanwhile;
    /// `meanwhile` is that of the same preemption one step later.
    bool is_inherited = false;
  };
  enum class Kind : std::uint8_t { move, fault, outcome };
  struct Branch {
    Kind kind = Kind::move;
    std::size_t count = 0;
    std::size_t taken = 0;
    /// How many steps came before it.
    std::size_t step = 0;
    /// The rest is for a choice of move while a task is running. This has one for each other move.
    std::vector<Preemption> preemptions;
    Move running;
    /// Of its next step, unless a crash could come before that.
    std::optional<Footprint> next_step;
    bool may_crash = false;
  };

  void gather_footprints();
  void bequeath(const Branch& done);

  int bound_;
  bool reduces_;
  std::vector<Branch> path_;
  /// The branches from this one on are new in the current run.
  std::size_t first_new_ = 0;
  std::vector<Step> steps_;
  std::uint64_t reduced_ = 0;
};

}  // namespace derail::sim
