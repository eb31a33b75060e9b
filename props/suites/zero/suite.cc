#include "props/suites/zero/suite.h"

#include <fmt/format.h>

#include <algorithm>

#include "props/suites/window/sequences.h"
#include "props/suites/zero/invariants.h"
#include "props/suites/zero/judge.h"
#include "props/suites/zero/play.h"
#include "props/suites/zero/workload.h"

namespace derail::props {
namespace {

constexpr std::string_view kName = "zero";

std::vector<sim::Fault> draw_stragglers(Draw& draw, int world) {
  std::vector<sim::Fault> faults;
  if (world == 1 || !draw.allows("stragglers")) return faults;
  for (std::size_t left = draw.weighted({6, 3, 1}); left > 0; --left) {
    faults.push_back({.effect = sim::Effect::delay,
                      .task = fmt::format("rank {}", draw.between(0, world - 1)),
                      .nth = draw.small(1, 40)});
  }
  return faults;
}

class ZeroSuite final : public Suite {
 public:
  std::string_view name() const override { return kName; }

  std::vector<Invariant> invariants() const override {
    return {kCountsOnce,
            kMatchesOracle,
            kRanksAgree,
            kForwardSeesWeights,
            kOverflowSkipsUpdate,
            kCallsInterchangeable,
            kRestartChangesNothing,
            kCountersInStep,
            kOneWarning,
            kValidCallsSucceed,
            kInvalidCallsRefused};
  }

  bool tests_engine() const override { return true; }
  bool can_catch(const Bug& bug) const override { return bug.plant_in_engine != nullptr; }

  std::optional<FaultTargets> fault_targets() const override {
    FaultTargets targets{.tasks = {"rank N", "pruner", "pruner helper"}};
    for (const Op op : all_ops()) targets.activities.push_back(word_of(op));
    return targets;
  }

  Scenario generate(Draw& draw, const SearchSpace& space) const override {
    const ZeroWorkload workload = draw_zero_workload(draw, space);
    using enum sim::Profile;
    return {.suite = std::string(kName),
            .workload = to_json(workload),
            .storage = space.storage.value_or(draw.one_of({posix, nfs, object})),
            .faults = draw_stragglers(draw, workload.world)};
  }

  std::vector<Json> simpler(const Json& workload) const override {
    const ZeroWorkload current = read_zero_workload(JsonView(workload, "workload"));
    const Json same = to_json(current);
    std::vector<Json> results;
    for (const ZeroWorkload& candidate : simpler_workloads(current)) {
      if (Json json = to_json(candidate); json != same) results.push_back(std::move(json));
    }
    return results;
  }

  void run(const JsonView& workload, Run& run) const override {
    const ZeroPlan plan(read_zero_workload(workload));
    const std::optional<Transcript> transcript = play(plan, Version::as_written, run);
    if (!transcript) return;
    if (plan.one_hot()) show_updates(plan, *transcript, run);

    // Twins come first: a difference from one says which call is to blame.
    const auto try_twin = [&](Version version) {
      if (run.failed()) return;
      if (const auto twin = play(plan, version, run)) {
        judge_twin(plan, *transcript, *twin, version, run);
      }
    };
    const Ops& ops = plan.workload.ops;
    if (std::ranges::any_of(ops, &Op::optimizer)) try_twin(Version::engine_calls_only);
    if (count_ops(ops, OpKind::restart) > 0) try_twin(Version::without_restarts);
    judge(plan, *transcript, run);
  }
};

}  // namespace

const Suite& zero_suite() {
  static const ZeroSuite suite;
  return suite;
}

Enumeration zero_enumeration(int length) {
  constexpr std::uint64_t kStages = 4;
  constexpr std::uint64_t kModes = 3;
  const auto at = [](std::uint64_t number) -> std::optional<Scenario> {
    const Ops ops = sequence_at(number / (kStages * kModes));
    if (!well_formed(ops)) return std::nullopt;
    const std::uint64_t mode = number / kStages % kModes;
    ZeroWorkload workload{.config = {.stage = static_cast<int>(number % kStages),
                                     .gradient_accumulation_steps = mode == 0 ? 1 : 2,
                                     .managed_gradient_accumulation = mode != 2}};
    if (workload.config.stage == 3) workload.config.stage3_param_persistence_threshold = 0;
    workload.ops = with_final_update(ops, rules_of(workload.config));
    return Scenario{.suite = std::string(kName), .workload = to_json(workload)};
  };
  return {.size = count_sequences(length) * kStages * kModes, .at = at};
}

}  // namespace derail::props
