#include "sim/strategy/detours.h"

#include <algorithm>
#include <cassert>
#include <utility>

namespace derail::sim {
namespace {

constexpr std::uint64_t kFreeOutcomes = 2;

std::uint64_t answer_of(Move move) { return 2ULL * move.id + (move.is_landing ? 1 : 0); }

}  // namespace

/// Takes the turns on the stack, and then notes those that it passes.
class DetourWalk::Walker final : public Strategy, public Director {
 public:
  explicit Walker(std::deque<Run>& stack) : stack_(stack), run_(stack.back()) {
    run_.steps.clear();
    run_.untried.clear();
  }

  Director* director() override { return this; }
  std::size_t next_task(std::span<const TaskId> /*runnable*/, bool /*first_is_running*/) override {
    return 0;
  }

  std::uint64_t next_value(std::uint64_t bound, ChoiceKind kind) override {
    if (kind != ChoiceKind::outcome || run_.steps.empty()) return 0;
    run_.steps.back().has_outcomes = true;
    if (const auto answer = ask(Question::outcome)) return *answer;
    for (std::uint64_t value = 1; value < bound; ++value) pass(value);
    return 0;
  }

  Move next_move(std::span<const Move> moves, bool first_is_running) override {
    Step& step = run_.steps.emplace_back(moves.front(), first_is_running);
    if (const auto answer = ask(Question::move)) {
      const auto move = std::ranges::find(moves, *answer, answer_of);
      assert(move != moves.end() && "the same answers led to another question");
      step = {*move};
    } else {
      for (const Move move : moves.subspan(1)) pass(answer_of(move));
    }
    return step.move;
  }

  std::optional<Effect> next_fault(std::span<const Effect> effects) override {
    if (const auto answer = ask(Question::fault)) {
      const auto effect = static_cast<Effect>(*answer);
      was_used(effect) = true;
      return effect;
    }
    for (const Effect effect : effects) {
      if (!was_used(effect)) pass(static_cast<std::uint64_t>(effect));
    }
    return std::nullopt;
  }

  Footprint& footprint() override {
    return run_.steps.empty() ? before_first_step_ : run_.steps.back().footprint;
  }

 private:
  bool& was_used(Effect effect) { return effect == Effect::lands_later ? was_late_ : has_crashed_; }

  /// The answer of the next turn, if this is its place.
  std::optional<std::uint64_t> ask(Question question) {
    here_ = {run_.steps.size() - 1, question, question == Question::move ? 0 : here_.position + 1};
    if (next_ == stack_.size()) return std::nullopt;
    here_.answer = stack_[next_].turn.answer;
    if (here_ != stack_[next_].turn) return std::nullopt;
    ++next_;
    return here_.answer;
  }

  void pass(std::uint64_t answer) {
    here_.answer = answer;
    if (next_ == stack_.size() && (run_.detours_left > 0 || !here_.is_detour())) {
      run_.untried.push_back(here_);
    }
  }

  const std::deque<Run>& stack_;
  Run& run_;
  /// The plainest run has no turn.
  std::size_t next_ = 1;
  Turn here_;
  bool has_crashed_ = false;
  bool was_late_ = false;
  Footprint before_first_step_;
};

bool DetourWalk::Turn::is_detour() const {
  return question != Question::outcome || answer >= kFreeOutcomes;
}

DetourWalk::Turn DetourWalk::Run::key_of(Turn later) const {
  later.step -= turn.step;
  return later;
}

const DetourWalk::Record* DetourWalk::Run::branch_of(const Record* from, const Turn& later) const {
  if (from == nullptr) return nullptr;
  const auto found = from->branches.find(key_of(later));
  return found == from->branches.end() ? nullptr : &found->second;
}

bool DetourWalk::Run::is_like_twin(std::size_t preemption) const {
  const Record* twin = preemptions[preemption].twin;
  return twin != nullptr && preemption < twin->meanwhile.size() &&
         !preemptions[preemption].put_off->footprint.conflicts_with(twin->meanwhile[preemption]);
}

/// Whether it has come to the state of a twin before `later`, so that all from there is known.
bool DetourWalk::Run::repeats_twin_from(const Turn& later) const {
  for (std::size_t index = 0; index < preemptions.size(); ++index) {
    const std::optional<std::size_t> end = preemptions[index].end;
    if (end && later.step > *end && is_like_twin(index)) return true;
  }
  return false;
}

DetourWalk::Run DetourWalk::Run::branch_at(const Turn& later) const {
  Run branch{later, detours_left - (later.is_detour() ? 1 : 0), preemptions};
  for (Preemption& preemption : branch.preemptions) {
    // Once the task has gone on, it is a step behind that of the twin.
    const bool waits = !preemption.end || later.step < *preemption.end ||
                       (later.step == *preemption.end && later.question == Question::move);
    preemption.twin = waits ? branch_of(preemption.twin, later) : nullptr;
  }
  const Step& step = steps[later.step];
  if (later.question == Question::move && step.goes_on) {
    Turn next = later;
    ++next.step;
    const bool has_twin =
        !step.has_outcomes && next.step < steps.size() && steps[next.step].goes_on;
    branch.preemptions.push_back(
        {later.step, &step, has_twin ? branch_of(&record, next) : nullptr});
  }
  return branch;
}

void DetourWalk::Run::record_waits() {
  for (Preemption& preemption : preemptions) {
    Footprint& meanwhile = record.meanwhile.emplace_back();
    preemption.end.reset();
    for (std::size_t index = preemption.step; index < steps.size(); ++index) {
      if (steps[index].move == preemption.put_off->move) {
        preemption.end = index;
        break;
      }
      if (steps[index].footprint.loses_power()) {
        meanwhile.note_power_loss();
        break;
      }
      meanwhile.merge(steps[index].footprint);
    }
  }
}

DetourWalk::DetourWalk(int bound, bool reduces) : reduces_(reduces) {
  stack_.push_back({.detours_left = bound});
}

std::unique_ptr<Strategy> DetourWalk::strategy() { return std::make_unique<Walker>(stack_); }

bool DetourWalk::advance() {
  if (reduces_) stack_.back().record_waits();
  while (stack_.size() > 1 || !stack_.back().untried.empty()) {
    Run& run = stack_.back();
    if (run.untried.empty()) {
      finish_run();
      continue;
    }
    // The latest first, so that twins come before the runs that they stand for.
    const Turn turn = run.untried.back();
    run.untried.pop_back();
    if (run.preemptions.empty()) {
      // It is in no twin, so a branch of it can only be the twin of the one a step earlier.
      auto& branches = run.record.branches;
      branches.erase(branches.lower_bound(run.key_of({turn.step + 2})), branches.end());
    }
    if (!run.repeats_twin_from(turn)) {
      if (!takes_twins_record(stack_.emplace_back(run.branch_at(turn)))) return true;
      finish_run();
    }
    ++reduced_;
  }
  return false;
}

/// A run with detours left is made even if it is like a twin, since its branches need not be.
bool DetourWalk::takes_twins_record(Run& run) const {
  if (run.detours_left > 0) return false;
  for (std::size_t count = run.preemptions.size(); count > 0; --count) {
    if (!run.is_like_twin(count - 1)) continue;
    // For later preemptions, the twin may number its files otherwise.
    const std::vector<Footprint>& known = run.preemptions[count - 1].twin->meanwhile;
    run.record.meanwhile.assign(known.begin(), known.begin() + static_cast<std::ptrdiff_t>(count));
    return true;
  }
  return false;
}

void DetourWalk::finish_run() {
  Run& done = stack_.back();
  Run& parent = stack_[stack_.size() - 2];
  if (parent.detours_left > 0) {
    parent.record.branches[parent.key_of(done.turn)] = std::move(done.record);
  } else {
    // The two differ only in a free outcome, so they are made or left out together.
    for (std::size_t index = 0; index < done.record.meanwhile.size(); ++index) {
      parent.record.meanwhile[index].merge(done.record.meanwhile[index]);
    }
  }
  stack_.pop_back();
}

}  // namespace derail::sim
