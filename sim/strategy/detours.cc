#include "sim/strategy/detours.h"

#include <algorithm>
#include <cassert>
#include <ranges>
#include <utility>

namespace derail::sim {

class DetourWalk::Walker final : public Strategy, public Director {
 public:
  explicit Walker(DetourWalk& walk) : walk_(walk), detours_left_(walk.bound_) {
    walk_.steps_.clear();
  }

  Director* director() override { return this; }
  std::size_t next_task(std::span<const TaskId> /*runnable*/, bool /*first_is_running*/) override {
    return 0;
  }

  std::uint64_t next_value(std::uint64_t bound, ChoiceKind kind) override {
    constexpr std::uint64_t kFreeOutcomes = 2;
    if (kind != ChoiceKind::outcome || walk_.steps_.empty()) return 0;
    const std::size_t taken =
        branch(Kind::outcome, detours_left_ > 0 ? bound : kFreeOutcomes).taken;
    if (taken >= kFreeOutcomes) --detours_left_;
    return taken;
  }

  Move next_move(std::span<const Move> moves, bool first_is_running, bool may_crash) override {
    std::size_t taken = 0;
    if (detours_left_ > 0 && moves.size() > 1) {
      Branch& here = branch(Kind::move, moves.size());
      if (first_is_running && here.preemptions.empty()) {
        here.running = moves.front();
        here.may_crash = may_crash && detours_left_ > 1 && !has_crashed_;
        for (const Move& move : moves.subspan(1)) here.preemptions.push_back({move});
      }
      taken = here.taken;
    }
    if (taken > 0) --detours_left_;
    return walk_.steps_.emplace_back(moves[taken]).move;
  }

  std::optional<Effect> next_fault(std::span<const Effect> effects) override {
    std::vector<Effect> unused;
    for (const Effect effect : effects) {
      if (!was_used(effect)) unused.push_back(effect);
    }
    if (detours_left_ == 0 || unused.empty()) return std::nullopt;
    const std::size_t taken = branch(Kind::fault, unused.size() + 1).taken;
    if (taken == 0) return std::nullopt;
    --detours_left_;
    was_used(unused[taken - 1]) = true;
    return unused[taken - 1];
  }

  Footprint& footprint() override {
    return walk_.steps_.empty() ? before_first_step_ : walk_.steps_.back().footprint;
  }

 private:
  bool& was_used(Effect effect) { return effect == Effect::lands_later ? was_late_ : has_crashed_; }

  Branch& branch(Kind kind, std::size_t count) {
    std::vector<Branch>& path = walk_.path_;
    if (depth_ == path.size()) path.push_back({kind, count, 0, walk_.steps_.size()});
    assert(path[depth_].count == count && "the same answers led to another question");
    return path[depth_++];
  }

  DetourWalk& walk_;
  std::size_t depth_ = 0;
  int detours_left_;
  bool has_crashed_ = false;
  bool was_late_ = false;
  Footprint before_first_step_;
};

std::unique_ptr<Strategy> DetourWalk::strategy() { return std::make_unique<Walker>(*this); }

bool DetourWalk::advance() {
  if (reduces_) gather_footprints();
  while (!path_.empty()) {
    Branch& last = path_.back();
    if (++last.taken == last.count) {
      const Branch done = std::move(last);
      path_.pop_back();
      bequeath(done);
      continue;
    }
    if (!last.preemptions.empty()) {
      Preemption& next = last.preemptions[last.taken - 1];
      if (next.is_inherited && last.next_step && !last.next_step->conflicts_with(next.meanwhile)) {
        ++reduced_;
        continue;
      }
      next.meanwhile = {};
    }
    first_new_ = path_.size();
    return true;
  }
  return false;
}

void DetourWalk::gather_footprints() {
  for (std::size_t depth = 0; depth < path_.size(); ++depth) {
    Branch& branch = path_[depth];
    if (branch.preemptions.empty()) continue;
    if (depth >= first_new_ && !branch.may_crash) branch.next_step = steps_[branch.step].footprint;
    if (branch.taken == 0) continue;
    for (const Step& step : steps_ | std::views::drop(branch.step)) {
      if (step.move == branch.running) break;
      branch.preemptions[branch.taken - 1].meanwhile.merge(step.footprint);
    }
  }
}

/// Hands what was learned of each preemption to the same one a step earlier.
void DetourWalk::bequeath(const Branch& done) {
  for (Branch& earlier : path_ | std::views::reverse) {
    if (earlier.taken != 0 || earlier.kind == Kind::outcome) return;
    if (earlier.kind == Kind::fault) continue;
    if (earlier.step + 1 != done.step || earlier.running != done.running) return;
    for (Preemption& preemption : earlier.preemptions) {
      const auto same = std::ranges::find(done.preemptions, preemption.move, &Preemption::move);
      if (same != done.preemptions.end()) preemption = {same->move, same->meanwhile, true};
    }
    return;
  }
}

}  // namespace derail::sim
