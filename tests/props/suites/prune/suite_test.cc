#include "props/suites/prune/suite.h"

#include <gmock/gmock.h>

#include "model/checkpoint/foreign/prune.h"
#include "model/env/files.h"
#include "props/harness/execute.h"
#include "props/harness/shrink.h"
#include "props/suites/prune/play.h"
#include "sim/fault_plan.h"
#include "tests/support/fault_targets.h"

namespace derail::props::prune {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

constexpr std::string_view kBusyWorkload = R"({"tool": "deepspeed", "ranks": 2, "best": true,
    "links": [{"to": 2, "in": 4}], "look_alikes": ["runs"],
    "saves": [{"step": 1, "loss": 1}, {"step": 2}, {"step": 3, "loss": 5}, {"step": 4, "loss": 5},
              {"step": 5, "damage": {"harm": "cut", "file": "mp_rank_00_model_states.pt"}},
              {"step": 6, "loss": 3, "by_writer": true}]})";

Scenario scenario_of(std::string_view workload) {
  return {"prune", parse_json(workload, "workload")};
}

std::string story_of(const Scenario& scenario, const Outcome& outcome) {
  return fmt::format("{}\n{}", fmt::join(story_lines(outcome), "\n"), format_scenario(scenario));
}

class PruneSuiteOn : public ::testing::TestWithParam<sim::Profile> {};

INSTANTIATE_TEST_SUITE_P(EachStorage, PruneSuiteOn,
                         ::testing::Values(sim::Profile::posix, sim::Profile::nfs,
                                           sim::Profile::object),
                         [](const auto& profile) { return std::string(name_of(profile.param)); });

TEST_P(PruneSuiteOn, HoldsAndEvaluatesItsInvariants) {
  std::map<std::string_view, std::uint64_t> evaluations;
  for (std::uint64_t seed = 0; seed < 400; ++seed) {
    const Scenario scenario = draw_scenario(prune_suite(), seed, {.storage = GetParam()});
    const Outcome outcome = execute(prune_suite(), scenario);
    ASSERT_FALSE(outcome.violation) << story_of(scenario, outcome);
    for (const auto& [name, count] : outcome.evaluations) evaluations[name] += count;
  }
  for (const Invariant& invariant : prune_suite().invariants()) {
    EXPECT_GT(evaluations[invariant.name], 40) << invariant.name;
  }
}

TEST_P(PruneSuiteOn, APowerLossOrAnErrorAtEveryCallLosesNothing) {
  Scenario scenario = scenario_of(kBusyWorkload);
  scenario.storage = GetParam();
  for (const sim::Effect effect : {sim::Effect::power_loss, sim::Effect::error}) {
    for (int nth = 1;; ++nth) {
      scenario.faults = {{.effect = effect, .task = "pruner", .call = "storage", .nth = nth}};
      scenario.schedule = Schedule{.seed = static_cast<std::uint64_t>(nth)};
      const Outcome outcome = execute(prune_suite(), scenario);
      ASSERT_FALSE(outcome.violation) << story_of(scenario, outcome);
      if (!outcome.idle_faults.empty()) break;
    }
  }
}

/// The suite, with another pruner.
class SuiteWith final : public Suite {
 public:
  explicit SuiteWith(Pruner pruner) : pruner_(std::move(pruner)) {}

  std::string_view name() const override { return prune_suite().name(); }
  std::vector<Invariant> invariants() const override { return prune_suite().invariants(); }
  Scenario generate(Draw& draw, const SearchSpace& space) const override {
    return prune_suite().generate(draw, space);
  }
  std::vector<Json> simpler(const Json& workload) const override {
    return prune_suite().simpler(workload);
  }
  void run(const JsonView& workload, Run& run) const override {
    play(read_workload(workload), run, pruner_);
  }

 private:
  Pruner pruner_;
};

/// The explanation of the first violation of `invariant` on posix, shrunk.
std::string first_violation(std::string_view invariant, Pruner pruner) {
  const SuiteWith suite(std::move(pruner));
  for (std::uint64_t seed = 0; seed < 2000; ++seed) {
    const Scenario scenario = draw_scenario(suite, seed, {.storage = sim::Profile::posix});
    const Outcome outcome = execute(suite, scenario);
    if (!outcome.violation || outcome.violation->invariant != invariant) continue;
    const Scenario small = shrink(suite, scenario, {}, 200);
    EXPECT_LE(small.workload["saves"].size(), 4) << format_scenario(small);
    return execute(suite, small).violation.value().explanation;
  }
  return "none";
}

/// Hides what the plan lets go, and what `also` accepts, with no fsync.
Pruner hasty_pruner(const std::function<bool(const Item&)>& also) {
  return [=](const Env& env, const std::string& directory, const RetentionPolicy& policy,
             Trust trust) {
    const Plan plan = plan_retention(env, directory, policy, trust);
    for (const Item& item : plan.inventory.items) {
      if (!plan.error.empty() || (!plan.expires(item) && !also(item))) continue;
      env.open_storage()->file_system()->rename(item.info.path,
                                                join_path(directory, ".derail-" + item.name));
    }
  };
}

TEST(PruneSuite, CatchesAPrunerThatGoesByNames) {
  const auto pruner = [](const Env& env, const auto& directory, const auto& policy, Trust) {
    reference_pruner(env, directory, policy, Trust::names);
  };
  EXPECT_THAT(first_violation("newest-resumable-stays", pruner), HasSubstr("was the newest"));
}

TEST(PruneSuite, CatchesAPrunerThatDoesNotSyncWhatItKeeps) {
  EXPECT_THAT(first_violation("newest-resumable-stays", hasty_pruner([](auto&) { return false; })),
              HasSubstr("a power loss would leave"));
}

TEST(PruneSuite, CatchesAPrunerThatForgetsTheBest) {
  const auto pruner = [](const Env& env, const auto& directory, const auto& policy, Trust trust) {
    reference_pruner(env, directory, {policy.keep_checkpoint_max}, trust);
  };
  EXPECT_THAT(first_violation("best-stays", pruner), HasSubstr("the best"));
}

TEST(PruneSuite, CatchesAPrunerThatRemovesRunFolders) {
  const auto is_run = [](const Item& item) {
    return item.layout == Origin::orbax && item.condition == Condition::ignored;
  };
  EXPECT_THAT(first_violation("nothing-else-changes", hasty_pruner(is_run)),
              HasSubstr("is no checkpoint of the run"));
}

TEST(PruneSuite, HoldsWhereTheNewestIsHalfCopiedOrHasDiverged) {
  const std::string swap = "offloaded_tensors/rank01/0_exp_avg.tensor.swp";
  const auto damage = [](std::string_view harm, std::string_view file) {
    return fmt::format(R"("damage": {{"harm": "{}", "file": "{}"}})", harm, file);
  };
  const std::vector<std::pair<std::string, std::string>> cases{
      {R"("tool": "deepspeed_nvme")", damage("missing", swap)},
      {R"("tool": "deepspeed_nvme")", damage("cut", swap)},
      {R"("tool": "deepspeed_legacy")", damage("cut", "zero_pp_rank_1_mp_rank_00_optim_states.pt")},
      {R"("tool": "huggingface")", R"("marked": true)"},
      {R"("tool": "verl", "own_state": true)", damage("missing", "ema.pt")},
      {R"("tool": "huggingface")", R"("diverged": true)"},
      {R"("tool": "deepspeed_legacy")", R"("diverged": true)"},
      {R"("tool": "deepspeed_nvme")", R"("diverged": true)"},
      {R"("tool": "tzrec")", R"("diverged": true)"}};
  for (const auto& [tool, flaw] : cases) {
    for (const char* saves :
         {R"({{"step": 1}}, {{"step": 2, {0}}})",
          R"({{"step": 1}}, {{"step": 2}}, {{"step": 3, {0}}})",
          R"({{"step": 1}}, {{"step": 2, {0}}}, {{"step": 3, {0}}}, {{"step": 4, {0}}})"}) {
      const Scenario scenario = scenario_of(fmt::format(
          R"({{{}, "ranks": 2, "saves": [{}]}})", tool, fmt::format(fmt::runtime(saves), flaw)));
      const Outcome outcome = execute(prune_suite(), scenario);
      EXPECT_FALSE(outcome.violation) << format_scenario(scenario);
    }
  }
}

TEST(PruneSuite, CatchesAPrunerThatDoesNothing) {
  EXPECT_THAT(first_violation("surplus-goes", [](auto&&...) {}), HasSubstr("but it stayed"));
}

TEST(PruneSuite, EveryAddressOfItsCallsIsPossible) {
  testing::expect_every_address_is_possible(prune_suite(), 40);
}

TEST(PruneSuite, RefusesABadWorkloadByItsPlace) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {R"("saves": [])", "saves: there must be at least one"},
      {R"("saves": [{"step": 2}, {"step": 2}])", "saves[1].step: the steps must rise"},
      {R"("saves": [{"step": 2, "damage": {"harm": "cut", "file": "x"}}])", "saves[0].damage.file"},
      {R"("saves": [{"step": 2}], "links": [{"to": 3}])", "links[0].to: no checkpoint has"}};
  for (const auto& [members, message] : cases) {
    const Scenario scenario = scenario_of(fmt::format(R"({{"tool": "verl", {}}})", members));
    EXPECT_THAT([&] { execute(prune_suite(), scenario); },
                ThrowsMessage<UsageError>(HasSubstr(message)));
  }
}

}  // namespace
}  // namespace derail::props::prune
