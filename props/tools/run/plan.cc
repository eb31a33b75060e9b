#include "props/tools/run/plan.h"

#include <algorithm>

namespace derail::props::job {
namespace {

/// So that a search which is cut short has still tried every check and every kind of fault.
Cases with_each_kind_first(Cases cases) {
  Cases first;
  Cases rest;
  std::set<std::pair<std::string_view, std::string_view>> seen;
  for (Case& each : cases) {
    (seen.emplace(each.kind, each.variety).second ? first : rest).push_back(std::move(each));
  }
  std::ranges::move(rest, std::back_inserter(first));
  return first;
}

}  // namespace

Plan::Plan(const SearchSetup& setup, std::set<const Check*> asked)
    : setup_(setup), asked_(std::move(asked)) {
  const Reference& reference = setup.reference;
  if (!reference.works() || reference.first_step_not_finite()) {
    plan_uninterrupted_run();
    return;
  }
  std::vector<Part> parts;
  for (const Check* check : all_checks()) {
    obstacles_[check] = !is_asked_for(check) || check->lacks_option(setup.job)
                            ? Obstacle{false, "it was not asked for"}
                        : reference.updates() == 0 ? Obstacle{false, "the job makes no update"}
                                                   : check->obstacle(setup);
    if (!obstacles_[check]) parts.emplace_back(check, check->plan(setup));
  }
  std::ranges::stable_sort(parts, {}, [](const Part& part) { return part.second.turn; });
  std::vector<Cases> lists;
  for (auto& [check, plan] : parts) {
    for (Cases& list : plan.lists) {
      for (Case& each : lists.emplace_back(std::move(list))) each.check = check;
    }
    if (plan.draw) endless_.emplace_back(check, std::move(plan));
  }
  planned_ = with_each_kind_first(taking_turns(lists));
  std::ranges::stable_sort(endless_, {}, [](const Part& part) { return part.second.turn_to_draw; });
}

/// That run shows what is wrong: under the check that has the cause, or else the first asked for.
void Plan::plan_uninterrupted_run() {
  const bool works = setup_.reference.works();
  Case& only = planned_.emplace_back(make_case("uninterrupted run", {setup_.job}));
  only.is_untimed = true;
  for (const Check* check : all_checks()) {
    obstacles_[check] = {false, works ? "the uninterrupted job's weights are not finite"
                                      : "the uninterrupted job does not work"};
    const bool has_cause =
        std::ranges::count(check->causes(), works ? &kNotFinite : &kJobFails) > 0;
    if (is_asked_for(check) && (only.check == nullptr || has_cause)) only.check = check;
  }
  obstacles_[only.check] = {};
}

Case Plan::at(std::uint64_t number) const {
  if (number < planned_.size()) return planned_[number];
  const auto& [check, plan] = endless_[number % endless_.size()];
  sim::SplitMix random(sim::mix_seeds(setup_.seed, number));
  Case drawn = plan.draw(random);
  drawn.check = check;
  drawn.scenario.schedule = drawn_schedule(random);
  return drawn;
}

}  // namespace derail::props::job
