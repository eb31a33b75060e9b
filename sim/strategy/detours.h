#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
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
/// It leaves out runs by partial-order reduction. Say that a task is preempted just before one of
/// its steps. The run's *twin* makes the same choices, but preempts the task just after that step,
/// and has been made already. If nothing that happened in the twin while the task waited conflicts
/// with the step, the two runs come to the same state.
///
///   DetourWalk walk(bound);
///   do run(walk.strategy()); while (walk.advance());
class DetourWalk {
 public:
  explicit DetourWalk(int bound, bool reduces = true);

  /// For the current run, which it can make again. The walk must outlive it.
  std::unique_ptr<Strategy> strategy();
  /// False when every run has been made.
  bool advance();
  /// The detours that were left out, each with all the runs that would follow from it.
  std::uint64_t reduced() const { return reduced_; }

 private:
  class Walker;

  enum class Question : std::uint8_t { move, fault, outcome };
  /// Another answer than the plainest.
  struct Turn {
    std::size_t step = 0;
    Question question = Question::move;
    /// How many faults and outcomes were asked for before it in its step.
    std::size_t position = 0;
    std::uint64_t answer = 0;

    auto operator<=>(const Turn&) const = default;
    bool is_detour() const;
  };
  struct Step {
    Move move;
    /// Its task made the step before, and could go on.
    bool goes_on = false;
    bool has_outcomes = false;
    Footprint footprint;
  };

  /// What is kept of a run, and of those that branch off from it, to serve as twins.
  struct Record {
    /// For each preemption, what happened while its task waited. The later ones may be unknown.
    std::vector<Footprint> meanwhile;
    /// Their steps count from the run's last turn.
    std::map<Turn, Record> branches;
  };
  struct Preemption {
    std::size_t step = 0;
    /// What the task would have done instead.
    const Step* put_off = nullptr;
    const Record* twin = nullptr;
    /// The step at which the task goes on, if it does.
    std::optional<std::size_t> end;
  };
  /// A run that takes the turns of the runs before it on the stack, and one more.
  struct Run {
    Turn turn;
    int detours_left = 0;
    std::vector<Preemption> preemptions;
    std::vector<Step> steps;
    /// The turns that it passed after its own, and that are still to be taken.
    std::vector<Turn> untried;
    Record record;

    Turn key_of(Turn later) const;
    const Record* branch_of(const Record* from, const Turn& later) const;
    bool is_like_twin(std::size_t preemption) const;
    bool repeats_twin_from(const Turn& later) const;
    Run branch_at(const Turn& later) const;
    void record_waits();
  };

  bool takes_twins_record(Run& run) const;
  void finish_run();

  bool reduces_;
  /// A deque, since later runs point into earlier ones.
  std::deque<Run> stack_;
  std::uint64_t reduced_ = 0;
};

}  // namespace derail::sim
