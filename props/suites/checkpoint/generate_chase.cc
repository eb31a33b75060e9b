#include <fmt/format.h>

#include <algorithm>

#include "props/suites/checkpoint/generate.h"
#include "sim/fault_plan.h"

namespace derail::props::checkpoint {
namespace {

using sim::Effect;
using sim::Profile;
using sim::Question;

constexpr std::int64_t kEveryTime = 500;
constexpr std::size_t kLongChaseOps = 20;
constexpr std::int64_t kWholeChaseCalls = 3000;

/// On an object store each page of a listing is a call.
std::string_view in_listing_on(Profile profile) {
  return profile == Profile::object ? "list" : sim::kReaddir;
}

void set_stalls(std::string_view task, std::int64_t calls, Scenario& scenario) {
  scenario.script.answers.push_back(
      {Question::delay_calls, calls, {.task = std::string(task), .nth = sim::Address::kEvery}});
}

/// Stalls `task` at a run of its calls, or at all of one kind.
void slow_down(Draw& draw, std::string_view task, Scenario& scenario) {
  const std::string in_listing(in_listing_on(scenario.storage));
  for (std::int64_t count = draw.between(1, 2); count > 0; --count) {
    scenario.faults.push_back(
        {.effect = Effect::delay,
         .task = std::string(task),
         .call = draw.one_of<std::string>({in_listing, in_listing, "list", "storage", "storage"}),
         .nth = draw.small(1, 6),
         .times = draw.one_of<std::int64_t>({2, 4, kEveryTime, kEveryTime, kEveryTime})});
  }
}

/// Stalls `task` at one or two of its calls, for as long as one save and its pass take, or all.
void interrupt(Draw& draw, std::string_view task, Scenario& scenario) {
  const std::string in_listing(in_listing_on(scenario.storage));
  for (std::int64_t count = draw.chance(0.6) ? 1 : 2; count > 0; --count) {
    const std::string call = draw.one_of<std::string>({in_listing, "storage", "storage"});
    scenario.faults.push_back({.effect = Effect::delay,
                               .task = std::string(task),
                               .call = call,
                               .nth = draw.between(1, call == in_listing ? 4 : 12)});
  }
  set_stalls(task, draw.chance(0.5) ? draw.between(30, 150) : kWholeChaseCalls, scenario);
}

/// Stalls `task` before it looks into each checkpoint, so that about one save falls into each of
/// its looks at the whole directory.
void keep_pace(Draw& draw, std::string_view task, Scenario& scenario) {
  const bool objects = scenario.storage == Profile::object;
  scenario.faults.push_back({.effect = Effect::delay,
                             .task = std::string(task),
                             .call = objects ? "open" : "list",
                             .times = kEveryTime});
  set_stalls(task, objects ? draw.between(5, 25) : draw.between(10, 40), scenario);
}

/// Stalls the other job's save until the job has ended its own, but before anything of it shows.
/// A save that stalls later is only fenced.
void hold_back_save(Draw& draw, Scenario& scenario) {
  sim::Fault stall{.effect = Effect::delay, .task = std::string(name_of(Actor::other_job))};
  if (draw.chance(0.5)) {
    stall.call = in_listing_on(scenario.storage);
    stall.nth = draw.between(1, 3);
  } else if (scenario.storage == Profile::object) {
    stall.call = "put";
  } else {
    stall.call = "mkdir";
    stall.path = "/.derail-saving-";
  }
  set_stalls(stall.task, kWholeChaseCalls, scenario);
  scenario.faults.push_back(std::move(stall));
}

/// A manifest that lands late finds its key taken, unless it comes after its save was removed.
void send_manifest_late(Draw& draw, Step step, Scenario& scenario) {
  const std::string directory = fmt::format("model.ckpt-{}/", step);
  const std::string manifest = directory + "manifest";
  scenario.faults.push_back({.effect = Effect::lands_later, .call = "put", .path = manifest});
  scenario.script.answers.push_back({Question::late_ms, 1});
  scenario.script.holds.push_back(
      {{.call = std::string(sim::kLand)}, sim::Address{.call = "delete", .path = manifest}});
  if (draw.chance(0.3))
    scenario.faults.push_back({.effect = Effect::key_failure, .path = directory});
}

bool has_op(const Workload& workload, Actor actor, Verb verb) {
  return std::ranges::any_of(workload.ops,
                             [&](const Op& op) { return op.actor == actor && op.verb == verb; });
}

/// The first that is pinned or restored by its number. No survey guards those calls.
std::optional<Step> step_asked_for(const Workload& workload) {
  const auto op = std::ranges::find_if(workload.ops, [](const Op& candidate) {
    return candidate.step && (candidate.verb == Verb::pin || candidate.actor == Actor::reader);
  });
  return op == workload.ops.end() ? std::nullopt : op->step;
}

/// Left to chance, these would seldom be the same for long.
void make_choices_alike(Draw& draw, Tempo tempo, Scenario& scenario) {
  std::vector<sim::Answer>& answers = scenario.script.answers;
  answers.push_back({Question::delay_seconds, tempo == Tempo::calls ? 0 : draw.small(1, 2)});
  if (tempo == Tempo::calls && draw.chance(0.3))
    answers.push_back({Question::delay_calls, draw.between(10, 120)});
  if (scenario.storage == Profile::object) {
    if (draw.chance(0.8)) answers.push_back({Question::page_keys, draw.between(1, 4)});
  } else if (draw.chance(0.5)) {
    answers.push_back({Question::listing_tear, sim::kListingMissesAll});
  }
}

}  // namespace

Scenario draw_chase(Draw& draw, Profile profile) {
  const Tempo tempo = draw.chance(0.8) ? Tempo::calls : Tempo::seconds;
  const Workload workload = draw_chase_workload(draw, tempo);
  Scenario scenario{.workload = to_json(workload), .storage = profile};
  if (draw.chance(0.1)) scenario.faults = draw_faults(draw, workload, profile);
  for (const Actor actor : {Actor::reader, Actor::other_job}) {
    if (std::ranges::count(workload.ops, actor, &Op::actor) == 0) continue;
    const std::string_view task = name_of(actor);
    if (tempo == Tempo::seconds || draw.chance(0.3)) {
      slow_down(draw, task, scenario);
    } else if (has_op(workload, actor, Verb::save)) {
      hold_back_save(draw, scenario);
    } else if (draw.chance(workload.ops.size() > kLongChaseOps ? 0.8 : 0.15)) {
      keep_pace(draw, task, scenario);
    } else {
      interrupt(draw, task, scenario);
    }
  }
  // What two passes do to each other shows only while one of them is half done.
  if (draw.chance(has_op(workload, Actor::other_job, Verb::prune) ? 0.8 : 0.2)) {
    scenario.faults.push_back(
        {.effect = Effect::delay,
         .task = "pruner of rank 0",
         .call = profile == Profile::object ? draw.one_of({"put", "delete"}) : "rename",
         .times = kEveryTime});
  }
  if (has_op(workload, Actor::trainer, Verb::pin)) {
    scenario.faults.push_back(
        {.effect = Effect::delay, .call = "storage", .during = "pin", .times = kEveryTime});
  }
  const std::optional<Step> asked_for = step_asked_for(workload);
  if (profile == Profile::object && asked_for && draw.chance(0.22)) {
    send_manifest_late(draw, *asked_for, scenario);
  }
  make_choices_alike(draw, tempo, scenario);
  return scenario;
}

}  // namespace derail::props::checkpoint
