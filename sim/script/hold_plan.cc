#include "sim/script/hold_plan.h"

#include <algorithm>
#include <utility>

namespace derail::sim {

HoldPlan::HoldPlan(const std::vector<Hold>& holds) {
  for (const Hold& hold : holds) holds_.push_back({hold});
}

bool HoldPlan::stops(const Call& call, const Caller& caller, const std::function<void()>& resume) {
  const auto state = std::ranges::find_if(holds_, [&](const State& candidate) {
    const Address& before = candidate.hold.before;
    return !candidate.is_over && candidate.before_matches + 1 == before.nth &&
           before.matches(call, caller);
  });
  if (state == holds_.end()) return false;
  state->result = HoldResult::held;
  state->waiting.push_back(resume);
  return true;
}

// A point at which its task died counts too, so that the next job's points have other addresses.
void HoldPlan::pass(const Call& call, const Caller& caller, bool died) {
  if (keeps_points_) points_.emplace_back(call, caller).died = died;
  for (State& state : holds_) {
    const auto& [before, until] = state.hold;
    const bool counts = state.before_matches < before.nth && before.matches(call, caller);
    if (counts) ++state.before_matches;
    if (counts && state.before_matches == before.nth) {
      if (state.result == HoldResult::not_reached) state.result = HoldResult::not_needed;
      end(state);
    }
    if (!state.is_over && until && until->matches(call, caller) &&
        ++state.until_matches == until->nth) {
      end(state);
    }
  }
}

void HoldPlan::note_strike(Effect effect) {
  if (!points_.empty()) points_.back().strike = effect;
}

bool HoldPlan::give_way() {
  for (const bool has_until : {false, true}) {
    for (State& state : holds_) {
      if (state.waiting.empty() || state.hold.until.has_value() != has_until) continue;
      if (has_until) state.result = HoldResult::gave_way;
      end(state);
      return true;
    }
  }
  return false;
}

bool HoldPlan::stops_a_task() const {
  return std::ranges::any_of(holds_, [](const State& state) {
    return !state.waiting.empty() && state.hold.before.call != kLand;
  });
}

std::vector<HoldResult> HoldPlan::results() const {
  std::vector<HoldResult> results;
  results.reserve(holds_.size());
  for (const State& state : holds_) results.push_back(state.result);
  return results;
}

void HoldPlan::end(State& state) {
  state.is_over = true;
  for (const auto& resume : std::exchange(state.waiting, {})) resume();
}

}  // namespace derail::sim
