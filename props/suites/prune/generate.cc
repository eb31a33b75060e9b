#include "props/suites/prune/generate.h"

#include <algorithm>

#include "props/suites/prune/tools.h"
#include "sim/fault_plan.h"

namespace derail::props::prune {
namespace {

using sim::Effect;

template <typename Enum>
Enum draw_up_to(Draw& draw, Enum last) {
  return static_cast<Enum>(draw.between(0, static_cast<std::int64_t>(last)));
}

Damage draw_damage(Draw& draw, const Workload& workload, const Save& save) {
  const std::vector<SavedFile> files = files_of(workload, save);
  Damage damage{static_cast<Harm>(draw.weighted({4, 2, 3, 2})), draw.one_of(files).name,
                draw.chance(0.3) ? 50 : draw.between(1, 99)};
  if (workload.own_state && draw.chance(0.5)) damage = {Harm::missing, files.back().name};
  // One cause, such as a full disk, often strikes the same file twice.
  if (!workload.saves.empty() && draw.chance(0.3)) {
    const std::optional<Damage>& before = workload.saves.back().damage;
    if (before && std::ranges::count(files, before->file, &SavedFile::name) > 0) return *before;
  }
  return damage;
}

void draw_saves(Draw& draw, Workload& workload) {
  const std::int64_t at_first = draw.between(1, 5);
  const std::int64_t by_writer = draw.allows("writer") ? draw.weighted({3, 2, 1}) : 0;
  const double damage_rate = draw.allows("damage") ? draw.one_of({0.1, 0.3, 0.6}) : 0;
  Step step = draw.between(0, 9);
  for (std::int64_t index = 0; index < at_first + by_writer; ++index) {
    step += draw.one_of({1, 7, 50});
    Save save{.step = step, .by_writer = index >= at_first};
    if (draw.chance(0.85)) save.loss = draw.between(0, 9);
    save.weights_only = can_save_weights_only(workload.tool) && draw.chance(0.25);
    save.diverged = workload.tool != Tool::orbax && draw.allows("divergence") && draw.chance(0.1);
    if (!save.by_writer) {
      save.marked = is_trainer(workload.tool) && draw.allows("damage") && draw.chance(0.1);
      save.rewritten = draw.allows("rerun") && draw.chance(0.1);
      if (draw.chance(damage_rate)) save.damage = draw_damage(draw, workload, save);
    }
    workload.saves.push_back(std::move(save));
  }
  if (by_writer > 0) workload.head_start = draw.small(0, 150);
  for (auto links = draw.allows("links") ? draw.weighted({4, 2, 1}) : 0; links > 0; --links) {
    const std::int64_t target = draw.between(0, at_first - 1);
    const std::int64_t holder = draw.between(target, at_first - 1);
    Link& link = workload.links.emplace_back(workload.saves[target].step);
    if (holder > target && workload.tool != Tool::lightning) link.in = workload.saves[holder].step;
  }
}

Effect draw_effect(Draw& draw, sim::Profile profile) {
  std::vector<Effect> effects{Effect::power_loss, Effect::delay, Effect::error};
  if (profile == sim::Profile::nfs) {
    effects.insert(effects.end(), {Effect::lost_reply, Effect::silly_rename});
  } else if (profile == sim::Profile::object) {
    effects.insert(effects.end(), {Effect::lost_reply, Effect::lands_later, Effect::key_failure});
  }
  std::erase_if(effects, [&](Effect effect) { return !draw.allows(name_of(effect)); });
  effects.push_back(Effect::kill);
  return draw.one_of(effects);
}

}  // namespace

Workload draw_workload(Draw& draw) {
  Workload workload{.tool = draw_up_to(draw, Tool::verl),
                    .ranks = draw.between(1, 3),
                    .keep = draw.small(1, 3),
                    .best = draw.chance(0.5),
                    .skip_data = draw.chance(0.2)};
  if (draw.allows("odd eval file") && draw.chance(0.7)) {
    workload.eval_style = draw_up_to(draw, EvalStyle::dangling);
  }
  if (is_trainer(workload.tool) && draw.chance(0.5)) workload.eval_style = EvalStyle::trainer_log;
  if (!is_trainer(workload.tool) && workload.eval_style == EvalStyle::trainer_log) {
    workload.eval_style = EvalStyle::plain;
  }
  workload.own_state = !can_save_weights_only(workload.tool) && draw.chance(0.3);
  draw_saves(draw, workload);
  for (int kind = 0; kind <= static_cast<int>(LookAlike::temporary); ++kind) {
    if (!draw.allows("look-alikes") || !draw.chance(0.12)) continue;
    workload.look_alikes.push_back(static_cast<LookAlike>(kind));
  }
  return workload;
}

std::vector<sim::Fault> draw_faults(Draw& draw, sim::Profile profile) {
  std::vector<sim::Fault> faults(draw.weighted({4, 4, 2, 1}));
  for (sim::Fault& fault : faults) {
    fault = {.effect = draw_effect(draw, profile), .task = "pruner", .call = "storage"};
    if (fault.effect > Effect::error) {
      // These strike only calls that change something, of which a prune makes few.
      fault.nth = draw.small(1, 6);
    } else if (fault.effect != Effect::error && draw.chance(0.3)) {
      fault.task = "writer";
      fault.nth = draw.between(1, 60);
    } else if (draw.chance(0.5)) {
      fault.nth = draw.between(1, 300);
    } else {
      fault.call =
          profile == sim::Profile::object ? "delete" : draw.one_of({"fsync", "rename", "unlink"});
      fault.nth = draw.small(1, fault.call == "fsync" || fault.call == "unlink" ? 20 : 3);
    }
    // Some outlast every retry.
    if (fault.effect >= Effect::error && draw.chance(0.25)) fault.times = draw.one_of({2, 3, 15});
  }
  return faults;
}

}  // namespace derail::props::prune
