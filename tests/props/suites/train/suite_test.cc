#include "props/suites/train/suite.h"

#include <gmock/gmock.h>

#include "model/checkpoint/parts.h"
#include "model/zero/parts.h"
#include "model/zero/state.h"
#include "props/harness/execute.h"
#include "sim/fault_plan.h"
#include "tests/support/fault_targets.h"
#include "tests/support/fuzz.h"

namespace derail::props {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

Scenario scenario_of(std::string_view workload) {
  return {"train", parse_json(workload, "workload")};
}

std::string story_of(const Scenario& scenario, const Outcome& outcome) {
  return fmt::format("{}\n{}", fmt::join(story_lines(outcome), "\n"), format_scenario(scenario));
}

class TrainSuite : public ::testing::TestWithParam<sim::Profile> {};

INSTANTIATE_TEST_SUITE_P(OnEachStorage, TrainSuite,
                         ::testing::Values(sim::Profile::posix, sim::Profile::nfs,
                                           sim::Profile::object),
                         [](const auto& profile) { return std::string(name_of(profile.param)); });

TEST_P(TrainSuite, HoldsAndEvaluatesItsInvariants) {
  std::map<std::string_view, std::uint64_t> evaluations;
  for (std::uint64_t seed = 0; seed < 80; ++seed) {
    const Scenario scenario = draw_scenario(
        train_suite(), seed + 100000 * static_cast<int>(GetParam()), {.storage = GetParam()});
    const Outcome outcome = execute(train_suite(), scenario);
    ASSERT_FALSE(outcome.violation) << story_of(scenario, outcome);
    for (const auto& [name, count] : outcome.evaluations) evaluations[name] += count;
  }
  for (const char* name : {"resume-is-bit-exact", "save-changes-nothing", "reshard-is-exact",
                           "never-half-loaded", "training-ends", "last-checkpoint-survives",
                           "recent-are-kept", "fine-tuning-starts-afresh"}) {
    EXPECT_GT(evaluations[name], 0) << name;
  }
}

TEST_P(TrainSuite, ACrashOrAnErrorAtEveryCallOfASaveOrARestoreLosesNothing) {
  Scenario scenario = scenario_of(R"({"micro_steps": 3, "saves": [1, 2], "keep_checkpoint_max": 1,
      "config": {"zero_optimization": {"stage": 2}, "gradient_accumulation_steps": 3},
      "stops": [{"after": 2}]})");
  scenario.storage = GetParam();
  for (const sim::Effect effect : {sim::Effect::power_loss, sim::Effect::error}) {
    for (const char* during : {"save 2", "restore"}) {
      for (int nth = 1;; ++nth) {
        scenario.faults = {{.effect = effect, .call = "storage", .during = during, .nth = nth}};
        scenario.schedule = Schedule{.seed = static_cast<std::uint64_t>(nth)};
        const Outcome outcome = execute(train_suite(), scenario);
        ASSERT_FALSE(outcome.violation) << story_of(scenario, outcome);
        if (!outcome.strikes.empty()) continue;
        EXPECT_GT(nth, 4);
        break;
      }
    }
  }
}

using ChangeSaved = std::function<void(StateSummary&)>;

/// What fails when `change` has its way with what an engine restores.
Violation violation_with(std::string_view workload, const ChangeSaved& change) {
  const Bug bug{.plant_in_engine = [&](EngineParts& parts) {
    parts.adapt_saved = [&, real = parts.adapt_saved](const EngineContext& context,
                                                      StateSummary saved) {
      change(saved);
      return real(context, saved);
    };
  }};
  const Outcome outcome = execute(train_suite(), scenario_of(workload), {.bug = &bug});
  return outcome.violation.value_or(Violation());
}

std::string caught(std::string_view workload, const ChangeSaved& change) {
  return violation_with(workload, change).invariant;
}

std::string mid_window(std::string_view stop) {
  return fmt::format(
      R"({{"config": {{"gradient_accumulation_steps": 2}}, "saves": [3], "stops": [{{"after": 3{}}}]}})",
      stop);
}

TEST(TrainInvariants, EachFailsOnABugOfItsKind) {
  const auto lose_steps = [](StateSummary& saved) { saved.parameters[0].step = 0; };
  const auto lose_gradient = [](StateSummary& saved) { saved.parameters[0].used = false; };
  const auto accept_any_gas = [](StateSummary& saved) { saved.gradient_accumulation_steps = 3; };
  EXPECT_EQ(caught(mid_window(""), lose_steps), "resume-is-bit-exact");
  EXPECT_EQ(caught(mid_window(""), [](StateSummary& saved) { saved.progress.window = {}; }),
            "resume-is-bit-exact");
  EXPECT_EQ(caught(mid_window(R"(, "world": 3)"), lose_steps), "reshard-is-exact");
  EXPECT_EQ(caught(mid_window(R"(, "stage": 3)"), lose_gradient), "reshard-is-exact");
  EXPECT_EQ(caught(mid_window(R"(, "gas": 3)"), accept_any_gas), "changed-gas-is-refused");
  EXPECT_EQ(caught(mid_window(R"(, "gas": 3)"), [](StateSummary&) {}), "");
  EXPECT_EQ(caught(mid_window(""), [](StateSummary& saved) { saved.moments = 0; }),
            "training-ends");
}

TEST(TrainInvariants, NameTheFieldThatDiffers) {
  const auto miscount = [](StateSummary& saved) { saved.progress.counters.global_steps = 9; };
  for (const char* stop : {"", R"(, "world": 3)"}) {
    EXPECT_THAT(violation_with(mid_window(stop), miscount).explanation,
                HasSubstr("global_steps 9, not 1"));
  }
}

TEST(TrainWorkload, SimplerOnesAreValidAndComeToAnEnd) {
  for (std::uint64_t seed = 0; seed < 10; ++seed) {
    Json workload = draw_scenario(train_suite(), seed).workload;
    int rounds = 0;
    for (std::vector<Json> next; !(next = train_suite().simpler(workload)).empty(); ++rounds) {
      ASSERT_LT(rounds, 300) << workload;
      workload = next[(seed + rounds) % next.size()];
    }
  }
}

TEST(TrainWorkload, AMistakeIsNamedByItsPlace) {
  const std::pair<const char*, const char*> cases[] = {
      {R"({"saves": [9]})", "saves[0]"},
      {R"({"saves": [2, 1]})", "rising order"},
      {R"({"stops": [{"after": 1, "by": "kil"}]})", "stops[0].by"},
      {R"({"model": {}})", "mlp"},
      {R"({"micro_step": 3})", "micro_steps"}};
  for (const auto& [workload, place] : cases) {
    EXPECT_THAT([&] { execute(train_suite(), scenario_of(workload)); },
                ThrowsMessage<UsageError>(HasSubstr(place)));
  }
}

TEST(TrainWorkload, MutationsAreRefusedOrHold) {
  int refused = 0;
  for (const std::string& text :
       testing::mutations(mid_window(R"(, "by": "throw", "world": 1)"), 300)) {
    try {
      EXPECT_FALSE(execute(train_suite(), scenario_of(text)).violation) << text;
    } catch (const UsageError&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 100);
}

TEST(TrainFaults, KnowsEveryAddressOfItsCalls) {
  testing::expect_every_address_is_possible(train_suite(), 40);
}

}  // namespace
}  // namespace derail::props
