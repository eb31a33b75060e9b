// What the scheduler does under a Director.

#include <algorithm>
#include <tuple>
#include <utility>

#include "sim/scheduler_task.h"

namespace derail::sim {

// The plainest move depends only on who moved last and who can move, as a reduction needs: the same
// task, or else the first of its process, or else the first of all.
Scheduler::SimTask* Scheduler::choose_directed(const SimTask* previous) noexcept {
  while (unwinding_.empty()) {
    std::vector<Move> moves;
    moves.reserve(runnable_.size() + late_requests_.size());
    for (const TaskId task : runnable_) moves.push_back({.id = task});
    std::ranges::sort(moves, {}, [&](const Move& move) {
      const SimTask* task = tasks_[move.id].get();
      return std::tuple(task != previous, !previous || task->process != previous->process, move.id);
    });
    for (const auto& request : late_requests_) moves.push_back({true, request.first});
    if (faults_.is_stopped()) moves.resize(1);

    const bool goes_on = tasks_[moves.front().id].get() == previous;
    const Move move = director_->next_move(moves, goes_on);
    if (!move.is_landing) {
      touch(Shared::task, move.id, Access::read);
      return tasks_[move.id].get();
    }
    land_request(move.id);
  }
  return tasks_[unwinding_.back()].get();
}

std::optional<Effect> Scheduler::choose_fault(const Call& call) {
  std::vector<Effect> effects;
  // After a call that changed nothing, a crash leaves what the one before it did.
  if (std::exchange(current_->last_call_changed_storage, false)) {
    effects = {Effect::kill, Effect::power_loss};
  }
  if (call.effects.has(Effect::lands_later)) effects.push_back(Effect::lands_later);
  if (call.group == CallGroup::storage) current_->has_just_timed_out = false;
  if (effects.empty() || faults_.is_stopped()) return std::nullopt;

  const std::optional<Effect> effect = director_->next_fault(effects);
  if (effect) faults_.add_strike(*effect);
  if (effect == Effect::lands_later) {
    current_->last_call_changed_storage = current_->has_just_timed_out = true;
  }
  return effect;
}

void Scheduler::note_touch(Shared kind, std::uint64_t id, Access access) {
  director_->footprint().note(kind, id, access);
  if (current_ != nullptr && kind < Shared::listing && access != Access::read) {
    current_->last_call_changed_storage = true;
  }
}

void Scheduler::land_request(std::uint32_t id) { late_requests_.extract(id).mapped()(); }

}  // namespace derail::sim
