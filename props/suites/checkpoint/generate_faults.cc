#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <set>

#include "props/suites/checkpoint/generate.h"
#include "sim/fault_plan.h"

namespace derail::props::checkpoint {
namespace {

using sim::Effect;
using sim::Profile;

struct Kind {
  Effect effect;
  /// On posix, nfs and object storage.
  std::array<int, 3> weights;
};

constexpr std::array<Kind, 15> kKinds{{{Effect::kill, {8, 6, 6}},
                                       {Effect::power_loss, {10, 6, 3}},
                                       {Effect::delay, {6, 6, 6}},
                                       {Effect::error, {2, 3, 3}},
                                       {Effect::eio, {8, 4, 2}},
                                       {Effect::enospc, {3, 2, 0}},
                                       {Effect::estale, {0, 4, 0}},
                                       {Effect::slow_down, {0, 0, 3}},
                                       {Effect::timeout, {0, 0, 3}},
                                       {Effect::lost_reply, {0, 6, 5}},
                                       {Effect::lands_later, {0, 0, 8}},
                                       {Effect::key_failure, {0, 0, 4}},
                                       {Effect::silly_rename, {0, 4, 0}},
                                       {Effect::short_write, {2, 1, 0}},
                                       {Effect::bit_rot, {3, 2, 2}}}};

/// A call, and about how often rank 0 makes it in one save and in one pass that deletes.
struct Target {
  std::string_view call;
  int in_save;
  int in_pass;
};

Target draw_target(Draw& draw, Effect effect, Profile profile) {
  constexpr Target kFsync{"fsync", 6, 4};
  constexpr Target kWrite{"write", 3, 0};
  constexpr Target kClose{"close", 3, 0};
  constexpr Target kRename{"rename", 1, 2};
  constexpr Target kMkdir{"mkdir", 2, 0};
  constexpr Target kUnlink{"unlink", 0, 4};
  constexpr Target kRmdir{"rmdir", 0, 3};
  constexpr Target kPut{"put", 3, 2};
  constexpr Target kDelete{"delete", 0, 2};
  constexpr Target kRead{"read", 1, 2};
  const bool objects = profile == Profile::object;
  switch (effect) {
    case Effect::enospc:
      return draw.one_of({kWrite, kFsync, kClose, kRename, kMkdir});
    case Effect::lost_reply:
    case Effect::lands_later:
      return objects ? draw.one_of({kPut, kPut, kDelete})
                     : draw.one_of({kRename, kRename, kRename, kMkdir, kUnlink, kRmdir});
    case Effect::key_failure:
      return kDelete;
    case Effect::silly_rename:
      return draw.one_of({kUnlink, kUnlink, kUnlink, kRename});
    case Effect::short_write:
      return kWrite;
    case Effect::bit_rot:
      return draw.one_of({objects ? kPut : kClose, kRead});
    default:
      break;
  }
  if (draw.chance(0.5)) return objects ? Target{"storage", 8, 10} : Target{"storage", 22, 22};
  return objects ? draw.one_of({kPut, kDelete}) : draw.one_of({kFsync, kFsync, kRename, kUnlink});
}

/// Aims `fault` at a call that one of the ops makes.
void aim(Draw& draw, const Workload& workload, const Target& target, sim::Fault& fault) {
  std::vector<Op> saves;
  std::ranges::copy_if(workload.ops, std::back_inserter(saves),
                       [](const Op& op) { return op.verb <= Verb::save_async; });
  const Op& any = draw.one_of(workload.ops);
  const bool deletes = std::ssize(saves) > workload.retention.keep_checkpoint_max;
  const bool any_call = target.call == "storage";
  const bool ends_process = fault.effect <= Effect::power_loss;
  const bool can_write =
      any_call || target.call == "fsync" || target.call == "put" || target.in_pass == 0;
  switch (draw.weighted({target.in_save > 0 ? 10 : 0, target.in_pass > 0 ? (deletes ? 7 : 1) : 0,
                         any_call || target.call == "read" ? 4 : 0,
                         any.verb == Verb::eval && can_write ? 8 : 0,
                         ends_process && workload.ranks > 1 ? 1 : 0})) {
    case 0: {
      const Op& save = draw.one_of(saves);
      fault.during = fmt::format("save {}", *save.step);
      fault.nth = draw.between(1, target.in_save);
      if (workload.ranks > 1 && save.actor == Actor::trainer && can_write && draw.chance(0.3)) {
        fault.task = fmt::format("rank {}", draw.between(1, workload.ranks - 1));
        fault.nth = draw.between(1, std::max(1, target.in_save / 4));
      }
      return;
    }
    case 1:
      fault.task = "pruner";
      fault.nth = draw.between(1, target.in_pass * std::max<std::int64_t>(1, saves.size() / 2));
      return;
    case 2:
      // Past the first few calls, this is mostly the recovery from another fault.
      fault.during = "restore";
      fault.nth = draw.between(1, any_call ? 12 : 4);
      return;
    case 3:
      fault.during = fmt::format("eval {}", *any.step);
      fault.nth = any_call ? draw.between(1, 4) : 1;
      return;
    default:
      fault.call = "collective";
      fault.nth = draw.between(1, 4 * std::ssize(saves));
  }
}

/// Stalls a pass at a call on a checkpoint that a later op comes back to, so that all of that op
/// can fall between two calls of the pass.
void stall_pass(Draw& draw, const Workload& workload, Profile profile,
                std::vector<sim::Fault>& faults) {
  std::set<Step> saved;
  std::vector<Step> revisited;
  for (const Op& op : workload.ops) {
    if (!op.step || op.verb == Verb::eval) continue;
    if (saved.contains(*op.step)) revisited.push_back(*op.step);
    if (op.verb <= Verb::save_async) saved.insert(*op.step);
  }
  if (revisited.empty()) return;
  sim::Fault stall{.effect = Effect::delay,
                   .task = "pruner",
                   .path = fmt::format("model.ckpt-{}", draw.one_of(revisited))};
  if (draw.chance(0.5)) {
    stall.call = profile == Profile::object ? "put" : "rename";
  } else {
    stall.nth = draw.between(1, 12);
  }
  faults.push_back(std::move(stall));
}

/// A reader makes far fewer calls than a save, so no schedule alone spreads them over several.
void slow_reader(Draw& draw, const Workload& workload, std::vector<sim::Fault>& faults) {
  if (std::ranges::count(workload.ops, Actor::reader, &Op::actor) == 0) return;
  faults.push_back({.effect = Effect::delay,
                    .task = "reader",
                    .call = "storage",
                    .nth = draw.between(1, 8),
                    .times = draw.one_of({2, 4, 200})});
}

/// Some errors outlast every retry.
void draw_repeats(Draw& draw, sim::Fault& fault) {
  if (fault.effect >= Effect::error && fault.effect != Effect::bit_rot && draw.chance(0.25)) {
    fault.times = draw.one_of({2, 3, 15});
  }
}

}  // namespace

std::vector<sim::Fault> draw_faults(Draw& draw, const Workload& workload, Profile profile) {
  std::vector<int> weights;
  for (const Kind& kind : kKinds) {
    const bool allowed = kind.effect == Effect::kill || draw.allows(name_of(kind.effect));
    weights.push_back(allowed ? kind.weights[static_cast<int>(profile)] : 0);
  }
  std::vector<sim::Fault> faults(draw.weighted({5, 7, 5, 2, 1}));
  for (sim::Fault& fault : faults) {
    fault.effect = kKinds[draw.weighted(weights)].effect;
    const Target target = draw_target(draw, fault.effect, profile);
    fault.call = target.call;
    aim(draw, workload, target, fault);
    draw_repeats(draw, fault);
  }
  if (draw.allows("stalled pass") && draw.chance(0.4)) stall_pass(draw, workload, profile, faults);
  if (draw.allows("slow reader") && draw.chance(0.4)) slow_reader(draw, workload, faults);
  return faults;
}

sim::Fault draw_fault_at(Draw& draw, sim::Fault target, Profile profile) {
  constexpr std::array kEffects{Effect::delay, Effect::kill,        Effect::power_loss,
                                Effect::error, Effect::lands_later, Effect::key_failure};
  const bool objects = profile == Profile::object;
  target.effect =
      kEffects[draw.weighted({4, 2, objects ? 0 : 2, 3, objects && target.call != "list" ? 4 : 0,
                              target.call == "delete" ? 2 : 0})];
  draw_repeats(draw, target);
  return target;
}

}  // namespace derail::props::checkpoint
