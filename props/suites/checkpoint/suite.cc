#include "props/suites/checkpoint/suite.h"

#include "props/harness/shrink.h"
#include "props/suites/checkpoint/generate.h"
#include "props/suites/checkpoint/invariants.h"
#include "props/suites/checkpoint/play.h"

namespace derail::props {
namespace checkpoint {
namespace {

constexpr double kShareOfChases = 0.3;

/// Each is `op` with one thing made plainer.
std::vector<Op> plainer_ops(const Op& op) {
  std::vector<Op> ops;
  if (op.verb == Verb::save_async) ops.emplace_back(op).verb = Verb::save;
  if (op.verb == Verb::restore_by_path) ops.emplace_back(op).verb = Verb::restore;
  if (op.verb == Verb::power_loss) ops.emplace_back(op).verb = Verb::kill;
  if (op.verb == Verb::kill || op.verb == Verb::throw_error)
    ops.emplace_back(op).verb = Verb::close;
  if (op.style != LineStyle::plain) {
    ops.emplace_back(op).style = LineStyle::plain;
  } else if (op.actor != Actor::trainer) {
    ops.emplace_back(op).actor = Actor::trainer;
  }
  if (op.metrics.size() > 1) ops.emplace_back(op).metrics.pop_back();
  return ops;
}

class CheckpointSuite final : public Suite {
 public:
  std::string_view name() const override { return "checkpoint"; }

  std::vector<Invariant> invariants() const override {
    std::vector<Invariant> all = watcher_invariants();
    all.insert(all.end(), {kRestoreIsExact, kLookupsAreRight, kRanksShareOutcome,
                           kFailsOnlyForCause, kOthersAreUntouched, kLeftoversAreRemoved});
    return all;
  }

  bool can_catch(const Bug& bug) const override { return bug.plant_in_manager != nullptr; }

  std::optional<FaultTargets> fault_targets() const override {
    return FaultTargets{
        .tasks = {"rank N", "pruner", "pruner helper", "saver", "evaluator", "reader", "other_job"},
        .activities = {"save N", "restore", "eval N", "pin N", "unpin N", "prune", "wait_for_save",
                       "wait_for_prune", "latest", "best", "close"}};
  }

  Scenario generate(Draw& draw, const SearchSpace& space) const override {
    const auto storage =
        space.storage.value_or(static_cast<sim::Profile>(draw.weighted({4, 3, 3})));
    if (draw.chance(kShareOfChases)) {
      Scenario chase = draw_chase(draw, storage);
      chase.suite = name();
      return chase;
    }
    const Workload workload = draw_workload(draw);
    return {.suite = std::string(name()),
            .workload = to_json(workload),
            .storage = storage,
            .faults = draw_faults(draw, workload, storage)};
  }

  std::vector<Json> simpler(const Json& json) const override {
    const Workload workload = read_workload({json, "workload"});
    const Json written = to_json(workload);
    std::vector<Json> results;
    const auto add = [&](const auto& change) {
      Workload changed = workload;
      change(changed);
      results.push_back(to_json(changed));
    };
    for (std::vector<Op>& ops : with_stretches_cut(workload.ops)) {
      add([&](Workload& changed) { changed.ops = std::move(ops); });
    }
    for (std::vector<ForeignEntry>& others : with_stretches_cut(workload.others)) {
      add([&](Workload& changed) { changed.others = std::move(others); });
    }
    for (const auto& member : written.items()) {
      if (member.key() == "ops" || member.key() == "others") continue;
      // The default might be the name of a sibling.
      if (member.key() == "model_dir" && written.contains("others") &&
          written["others"].contains("../" + Workload().model_dir)) {
        continue;
      }
      results.emplace_back(written).erase(member.key());
    }
    if (workload.ranks > 2) add([](Workload& changed) { changed.ranks = 2; });
    if (workload.retention.keep_checkpoint_max > 1) {
      add([](Workload& changed) { --changed.retention.keep_checkpoint_max; });
    }
    for (std::size_t index = 0; index < workload.ops.size(); ++index) {
      for (const Op& op : plainer_ops(workload.ops[index])) {
        add([&](Workload& changed) { changed.ops[index] = op; });
      }
    }
    return results;
  }

  void run(const JsonView& workload, Run& run) const override {
    play(read_workload(workload), run);
  }
};

/// What follows "save 10" in the enumerated scenarios.
const std::vector<std::vector<std::string_view>> kSequels = {
    {"save 20"},          {"save 20", "pin 10"}, {"pin 10", "save 20", "unpin 10", "wait"},
    {"save 20", "throw"}, {"save 10"},           {"prune", "save 20", "wait"}};

std::optional<Scenario> enumerated(std::uint64_t number) {
  Json ops = Json::array({"save 10"});
  for (const std::string_view op : kSequels[number % kSequels.size()]) ops.push_back(op);
  return Scenario{.suite = "checkpoint",
                  .workload = {{"keep_checkpoint_max", 1}, {"ops", std::move(ops)}},
                  .storage = number < kSequels.size() ? sim::Profile::posix : sim::Profile::object};
}

}  // namespace
}  // namespace checkpoint

const Suite& checkpoint_suite() {
  static const checkpoint::CheckpointSuite suite;
  return suite;
}

Enumeration checkpoint_enumeration() {
  return {2 * checkpoint::kSequels.size(), checkpoint::enumerated};
}

}  // namespace derail::props
