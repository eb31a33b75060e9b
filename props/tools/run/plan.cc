#include "props/tools/run/plan.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "sim/strategy/split_mix.h"

namespace derail::props::job {
namespace {

using sim::Effect;
using sim::job::FaultPoint;
using Points = std::vector<const FaultPoint*>;

constexpr int kPlannedOrders = 40;
constexpr std::size_t kPlannedSignals = 8;
constexpr std::size_t kPlannedSecondKills = 8;
constexpr std::size_t kPlannedSingleKills = 8;
/// Enough for a denied save and its fallbacks.
constexpr std::int64_t kDenials = 16;

sim::Fault fault_at(const FaultPoint& point, Effect effect) {
  sim::Fault fault = point.address;
  fault.effect = effect;
  return fault;
}

/// So that a search which is cut short has still looked at the start, the middle and the end.
template <typename T>
std::vector<T> spread_out(const std::vector<T>& items) {
  std::vector<T> result;
  std::vector<std::pair<std::size_t, std::size_t>> stretches = {{0, items.size()}};
  for (std::size_t i = 0; i < stretches.size(); ++i) {
    const auto [start, end] = stretches[i];
    if (start == end) continue;
    const std::size_t middle = (start + end) / 2;
    result.push_back(items[middle]);
    stretches.insert(stretches.end(), {{start, middle}, {middle + 1, end}});
  }
  return result;
}

/// One of each list in turn.
template <typename T>
std::vector<T> taking_turns(const std::vector<std::vector<T>>& lists) {
  std::vector<T> result;
  for (std::size_t i = 0, before = -1; before != result.size(); ++i) {
    before = result.size();
    for (const std::vector<T>& list : lists) {
      if (i < list.size()) result.push_back(list[i]);
    }
  }
  return result;
}

/// The first of each kind among those that `wanted` takes, spread out.
template <typename Wanted>
Points distinct(const std::vector<FaultPoint>& points, const Wanted& wanted) {
  Points chosen;
  std::set<std::string_view> kinds;
  for (const FaultPoint& point : points) {
    if (wanted(point) && kinds.insert(point.kind).second) chosen.push_back(&point);
  }
  return spread_out(chosen);
}

/// So that a search which is cut short has still tried every check and every kind of fault.
std::vector<Case> with_each_kind_first(std::vector<Case> cases) {
  std::vector<Case> first;
  std::vector<Case> rest;
  std::set<std::pair<std::string_view, std::string_view>> seen;
  for (Case& each : cases) {
    (seen.emplace(each.kind, each.variety).second ? first : rest).push_back(std::move(each));
  }
  std::ranges::move(rest, std::back_inserter(first));
  return first;
}

std::vector<Case> of_variety(std::string_view variety, std::vector<Case> cases) {
  for (Case& each : cases) each.variety = variety;
  return cases;
}

Schedule drawn_schedule(sim::SplitMix& random) {
  // 53 bits, which every JSON reader holds exactly.
  return {random.below(3) == 0 ? Schedule::Kind::pct : Schedule::Kind::random, random.next() >> 11};
}

}  // namespace

Plan::Plan(JobSpec job, const Reference& reference, const std::set<Check>& checks,
           std::uint64_t seed, bool loses_power)
    : job_(std::move(job)), reference_(reference), seed_(seed), loses_power_(loses_power) {
  auto& [no_resume, no_preempt, no_schedule, no_gradients] = obstacles_;
  if (!reference.works() || reference.first_step_not_finite()) {
    obstacles_.fill({false, reference.works() ? "the unbroken job's weights are not finite"
                                              : "the unbroken job does not work"});
    // The unbroken run shows it, under whichever check was asked for.
    const Check shows_it = reference.works() ? Check::gradients : Check::schedule;
    planned_ = {
        make(checks.contains(shows_it) ? shows_it : *checks.begin(), "unbroken run", 1, {})};
    obstacles_[static_cast<int>(planned_[0].check)] = {};
    return;
  }
  no_resume = no_preempt = reference.no_restarts;
  if (!no_resume && !reference.incomparable.empty()) no_resume = {false, reference.incomparable};
  if (job_.ranks == 1 && !reference.has_choices) {
    no_schedule = {true, "one rank with no background work has only one order"};
  }
  if (reference.updates() == 0) obstacles_.fill({false, "the job makes no update"});
  for (const Check check : kChecks) {
    if (!checks.contains(check))
      obstacles_[static_cast<int>(check)] = {false, "it was not asked for"};
  }
  std::vector<Cases> lists;
  if (!no_gradients) {
    lists.push_back({make(Check::gradients, "account", 1, {})});
    lists[0][0].scenario.workload = to_json(Workload{.job = job_, .gradients = true});
  }
  if (!no_resume) lists.push_back(resumes());
  if (!no_schedule) lists.push_back(orders());
  if (!no_preempt) std::ranges::move(preemptions(), std::back_inserter(lists));
  planned_ = with_each_kind_first(taking_turns(lists));
  if (!no_preempt) endless_.push_back(Check::preempt);
  if (!no_resume && reference.has_choices) endless_.push_back(Check::resume);
  if (!no_schedule && reference.has_choices) endless_.push_back(Check::schedule);
}

Case Plan::make(Check check, std::string_view kind, int jobs,
                std::vector<sim::Fault> faults) const {
  return {check,
          kind,
          {.suite = "job",
           .workload = to_json(Workload{job_, jobs}),
           .faults = std::move(faults),
           .schedule = Schedule{Schedule::Kind::recorded}}};
}

Plan::Cases Plan::resumes() const {
  Cases once;
  Cases twice;
  const auto& saves = reference_.save_updates;
  for (std::size_t i = 0; i < saves.size(); ++i) {
    // The third job shows whether what the second saved is found.
    once.push_back(make(Check::resume, "stop", 3, {stop_after_save(1, saves[i])}));
    if (i + 1 == saves.size() || saves[i + 1] == reference_.updates()) continue;
    twice.push_back(
        make(Check::resume, "stop", 3,
             {stop_after_save(1, saves[i]), stop_after_save(2, saves[i + 1] - saves[i])}));
  }
  return taking_turns<Case>({spread_out(once), of_variety("second resume", spread_out(twice))});
}

std::vector<Plan::Cases> Plan::preemptions() const {
  const std::vector<FaultPoint>& all = reference_.unbroken.points;
  const auto& saves = reference_.save_updates;
  // The first save has nothing to destroy, and later ones have something to fall back on.
  const std::int64_t first_save = saves.empty() ? 0 : saves[0];
  const Points early = distinct(all, [&](const FaultPoint& point) {
    return point.changes_files && point.after_update <= first_save;
  });
  const Points late = distinct(all, [&](const FaultPoint& point) {
    return point.changes_files && point.after_update > first_save;
  });
  const Points others = distinct(all, [&](const FaultPoint& point) {
    return !point.changes_files && point.after_update >= first_save;
  });
  const auto strikes = [&](const Points& points, Effect effect, std::string_view kind,
                           std::size_t most = -1) {
    Cases cases;
    for (const FaultPoint* point : points) {
      if (cases.size() < most)
        cases.push_back(make(Check::preempt, kind, 2, {fault_at(*point, effect)}));
    }
    return cases;
  };

  Cases copies;
  const auto is_copying = [&](const FaultPoint& point) {
    return point.changes_files && std::ranges::count(all, point.kind, &FaultPoint::kind) == 0;
  };
  for (const FaultPoint* point : distinct(reference_.copying_points, is_copying)) {
    copies.push_back(
        make(Check::preempt, "kill", 2,
             {other_file_system(point->after_update), fault_at(*point, Effect::kill_all)}));
  }
  Cases second_kills;
  const auto any = [](const FaultPoint& /*point*/) { return true; };
  const auto changes = [](const FaultPoint& point) { return point.changes_files; };
  for (const FaultPoint* point :
       taking_turns<const FaultPoint*>({distinct(reference_.recovery_points, changes),
                                        distinct(reference_.recovery_points, any)})) {
    if (second_kills.size() == kPlannedSecondKills) break;
    second_kills.push_back(
        make(Check::preempt, "kill", 3,
             {stop_after_save(1, first_save), fault_at(*point, Effect::kill_all)}));
  }
  const Points mixed = taking_turns<const FaultPoint*>({others, late, early});
  Points in_saves = late.empty() ? early : late;
  std::erase_if(in_saves, [&](const FaultPoint* point) {
    return std::ranges::count(saves, point->after_update) == 0;
  });
  return {strikes(late, Effect::kill_all, "kill"), errors(in_saves),
          of_variety("in a copy", copies), power_losses(in_saves),
          taking_turns<Case>(
              {strikes(early, Effect::kill_all, "kill"),
               strikes(mixed, Effect::sigterm, "SIGTERM", kPlannedSignals),
               of_variety("in recovery", second_kills),
               of_variety("of one rank", strikes(mixed, Effect::kill, "kill",
                                                 job_.ranks > 1 ? kPlannedSingleKills : 0))})};
}

Plan::Cases Plan::errors(const Points& points) const {
  Cases cases;
  const auto add = [&](sim::Fault error, std::int64_t after_update) {
    cases.push_back(
        make(Check::preempt, "error", 2, {std::move(error), stop_after_save(1, after_update)}));
  };
  if (!points.empty()) {
    add({.effect = Effect::eacces, .during = points[0]->address.during, .times = kDenials},
        points[0]->after_update);
  }
  // Only its end shows whether a job ever asks how a background save went.
  const auto& all = reference_.unbroken.points;
  const auto last = std::ranges::find(all | std::views::reverse, "write",
                                      [](const FaultPoint& point) { return point.address.call; });
  if (last != all.rend()) {
    cases.push_back(make(Check::preempt, "error", 2, {fault_at(*last, Effect::enospc)}));
    cases.back().variety = "in the last write";
  }
  for (const FaultPoint* point : points) {
    const Effect effect = cases.size() % 2 == 0 ? Effect::eio : Effect::enospc;
    if (point->effects.has(effect)) add(fault_at(*point, effect), point->after_update);
  }
  return cases;
}

Plan::Cases Plan::power_losses(const Points& points) const {
  Cases cases;
  if (!loses_power_ || reference_.save_updates.empty()) return cases;
  sim::SplitMix random(seed_);
  const auto add = [&](sim::Fault fault) {
    fault.effect = Effect::power_loss;
    cases.push_back(make(Check::preempt, "power failure", 2, {std::move(fault)}));
    // The plainest schedule loses nothing.
    cases.back().scenario.schedule = drawn_schedule(random);
  };
  for (std::size_t i = 0; i < points.size(); ++i) {
    add(stop_after_save(1, reference_.save_updates[i % reference_.save_updates.size()]));
    add(points[i]->address);
  }
  return cases;
}

Plan::Cases Plan::orders() const {
  Cases cases = {make(Check::schedule, "late completion", 1, {})};
  cases[0].scenario.workload = to_json(Workload{.job = job_, .poison = true});
  for (int i = 0; reference_.has_choices && i < kPlannedOrders; ++i) {
    cases.push_back(random_case(Check::schedule, sim::mix_seeds(~seed_, i)));
  }
  return cases;
}

Case Plan::random_case(Check check, std::uint64_t seed) const {
  sim::SplitMix random(seed);
  const auto one_of = [&](const auto& items) { return items[random.below(items.size())]; };
  Case drawn = make(check, "order", 1, {});
  if (check == Check::resume && !reference_.save_updates.empty()) {
    drawn = make(check, "stop", 2, {stop_after_save(1, one_of(reference_.save_updates))});
  } else if (check == Check::preempt) {
    FaultPoint point = one_of(reference_.unbroken.points);
    if (!point.changes_files) point = one_of(reference_.unbroken.points);
    Effect effect = one_of(std::array{Effect::kill_all, Effect::kill, Effect::sigterm, Effect::eio,
                                      Effect::enospc, Effect::eacces});
    if (!point.effects.has(effect) && effect != Effect::kill) effect = Effect::kill_all;
    const bool kills = effect == Effect::kill_all || effect == Effect::kill;
    const bool power = loses_power_ && kills && random.below(2) == 0;
    if (power) effect = Effect::power_loss;
    const bool fails = !kills && effect != Effect::sigterm;
    std::vector<sim::Fault> faults = {fault_at(point, effect)};
    if (fails) faults.push_back(stop_after_save(1, point.after_update));
    const bool twice = !reference_.recovery_points.empty() && random.below(4) == 0;
    if (twice) faults.push_back(fault_at(one_of(reference_.recovery_points), Effect::kill_all));
    drawn = make(check,
                 power   ? "power failure"
                 : kills ? "kill"
                 : fails ? "error"
                         : "SIGTERM",
                 twice ? 3 : 2, faults);
  }
  drawn.scenario.schedule = drawn_schedule(random);
  return drawn;
}

Case Plan::at(std::uint64_t number) const {
  if (number < planned_.size()) return planned_[number];
  return random_case(endless_[number % endless_.size()], sim::mix_seeds(seed_, number));
}

}  // namespace derail::props::job
