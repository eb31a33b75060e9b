#include "props/tools/run/checks/preempt/faults.h"

#include <algorithm>
#include <array>
#include <iterator>
#include <ranges>

namespace derail::props::job {
namespace {

using sim::Effect;
using sim::job::FaultPoint;
using Points = std::vector<const FaultPoint*>;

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

Cases errors(const SearchSetup& setup, const Points& points) {
  Cases cases;
  const auto add = [&](sim::Fault error, std::int64_t after_update) {
    cases.push_back(
        make_case("error", {setup.job, 2}, {std::move(error), stop_after_save(1, after_update)}));
  };
  if (!points.empty()) {
    add({.effect = Effect::eacces, .during = points[0]->address.during, .times = kDenials},
        points[0]->after_update);
  }
  // Only its end shows whether a job ever asks how a background save went.
  const auto& all = setup.reference.uninterrupted.points;
  const auto last = std::ranges::find(all | std::views::reverse, "write",
                                      [](const FaultPoint& point) { return point.address.call; });
  if (last != all.rend()) {
    cases.push_back(make_case("error", {setup.job, 2}, {fault_at(*last, Effect::enospc)}));
    cases.back().variety = "in the last write";
  }
  for (const FaultPoint* point : points) {
    const Effect effect = cases.size() % 2 == 0 ? Effect::eio : Effect::enospc;
    if (point->effects.has(effect)) add(fault_at(*point, effect), point->after_update);
  }
  return cases;
}

Cases power_losses(const SearchSetup& setup, const Points& points) {
  Cases cases;
  if (!setup.loses_power || setup.reference.save_updates.empty()) return cases;
  sim::SplitMix random(setup.seed);
  const auto add = [&](sim::Fault fault) {
    fault.effect = Effect::power_loss;
    cases.push_back(make_case("power failure", {setup.job, 2}, {std::move(fault)}));
    // The plainest schedule loses nothing.
    cases.back().scenario.schedule = drawn_schedule(random);
  };
  for (std::size_t i = 0; i < points.size(); ++i) {
    add(stop_after_save(1, setup.reference.save_updates[i % setup.reference.save_updates.size()]));
    add(points[i]->address);
  }
  return cases;
}

}  // namespace

std::vector<Cases> planned_faults(const SearchSetup& setup) {
  const std::vector<FaultPoint>& all = setup.reference.uninterrupted.points;
  const auto& saves = setup.reference.save_updates;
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
        cases.push_back(make_case(kind, {setup.job, 2}, {fault_at(*point, effect)}));
    }
    return cases;
  };

  Cases copies;
  const auto is_copying = [&](const FaultPoint& point) {
    return point.changes_files && std::ranges::count(all, point.kind, &FaultPoint::kind) == 0;
  };
  for (const FaultPoint* point : distinct(setup.reference.copying_points, is_copying)) {
    copies.push_back(
        make_case("kill", {setup.job, 2},
                  {other_file_system(point->after_update), fault_at(*point, Effect::kill_all)}));
  }
  Cases second_kills;
  const auto any = [](const FaultPoint& /*point*/) { return true; };
  const auto changes = [](const FaultPoint& point) { return point.changes_files; };
  for (const FaultPoint* point :
       taking_turns<const FaultPoint*>({distinct(setup.reference.recovery_points, changes),
                                        distinct(setup.reference.recovery_points, any)})) {
    if (second_kills.size() == kPlannedSecondKills) break;
    second_kills.push_back(
        make_case("kill", {setup.job, 3},
                  {stop_after_save(1, first_save), fault_at(*point, Effect::kill_all)}));
  }
  const Points mixed = taking_turns<const FaultPoint*>({others, late, early});
  const auto is_in_save = [&](const FaultPoint* point) {
    return std::ranges::count(saves, point->after_update) > 0;
  };
  Points in_saves = late;
  std::erase_if(in_saves, [&](const FaultPoint* point) { return !is_in_save(point); });
  // What follows a job's only save may be just a log or an export.
  if (in_saves.empty()) std::ranges::copy_if(early, std::back_inserter(in_saves), is_in_save);
  Cases machine_kills;
  for (const FaultPoint* point :
       mixed |
           std::views::take(setup.reference.uninterrupted.machines > 1 ? kPlannedSingleKills : 0)) {
    machine_kills.push_back(make_case("kill", {setup.job, 2}, {point->address_of_machine}));
  }
  return {strikes(late, Effect::kill_all, "kill"), errors(setup, in_saves),
          of_variety("in a copy", copies), power_losses(setup, in_saves),
          taking_turns<Case>(
              {strikes(early, Effect::kill_all, "kill"),
               strikes(mixed, Effect::sigterm, "SIGTERM", kPlannedSignals),
               of_variety("in recovery", second_kills),
               of_variety("of one rank", strikes(mixed, Effect::kill, "kill",
                                                 setup.reference.uninterrupted.ranks.size() > 1
                                                     ? kPlannedSingleKills
                                                     : 0)),
               of_variety("of one machine", machine_kills)})};
}

Case drawn_fault(const SearchSetup& setup, sim::SplitMix& random) {
  const Reference& reference = setup.reference;
  FaultPoint point = drawn_from(reference.uninterrupted.points, random);
  if (!point.changes_files) point = drawn_from(reference.uninterrupted.points, random);
  Effect effect = drawn_from(std::array{Effect::kill_all, Effect::kill, Effect::sigterm,
                                        Effect::eio, Effect::enospc, Effect::eacces},
                             random);
  if (!point.effects.has(effect) && effect != Effect::kill) effect = Effect::kill_all;
  const bool kills = effect == Effect::kill_all || effect == Effect::kill;
  const bool power = setup.loses_power && kills && random.below(2) == 0;
  if (power) effect = Effect::power_loss;
  const bool fails = !kills && effect != Effect::sigterm;
  std::vector<sim::Fault> faults = {fault_at(point, effect)};
  if (effect == Effect::kill && reference.uninterrupted.machines > 1 && random.below(2) == 0) {
    faults = {point.address_of_machine};
  }
  if (fails) faults.push_back(stop_after_save(1, point.after_update));
  const bool twice = !reference.recovery_points.empty() && random.below(4) == 0;
  if (twice)
    faults.push_back(fault_at(drawn_from(reference.recovery_points, random), Effect::kill_all));
  const std::string_view kind = power   ? "power failure"
                                : kills ? "kill"
                                : fails ? "error"
                                        : "SIGTERM";
  return make_case(kind, {setup.job, twice ? 3 : 2}, faults);
}

}  // namespace derail::props::job
