#include "props/suites/zero/suite.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "model/env/error.h"
#include "model/zero/config/deepspeed.h"
#include "props/harness/execute.h"
#include "props/suites/zero/loop.h"
#include "props/suites/zero/workload.h"
#include "tests/support/fault_targets.h"
#include "tests/support/fuzz.h"
#include "tests/support/recorded_loops.h"

namespace derail::props {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

Outcome expect_holds(const Scenario& scenario) {
  Outcome outcome = execute(zero_suite(), scenario);
  EXPECT_FALSE(outcome.violation) << outcome.violation->invariant << ": "
                                  << outcome.violation->explanation << "\n"
                                  << format_scenario(scenario);
  return outcome;
}

ZeroWorkload read(const Json& workload) { return read_zero_workload(JsonView(workload, "test")); }

class RecordedLoops : public ::testing::TestWithParam<int> {};

TEST_P(RecordedLoops, GiveTheContractsResultAtEveryStage) {
  std::vector<testing::RecordedLoop> loops = testing::recorded_loops();
  ASSERT_EQ(loops.size(), 49);
  for (testing::RecordedLoop& loop : loops) {
    loop.config.stage3_param_persistence_threshold = 0;
    for (loop.config.stage = 0; loop.config.stage <= 3; ++loop.config.stage) {
      SCOPED_TRACE(fmt::format("{}, stage {}", loop.name, loop.config.stage));
      const LoopResult result = run_loop(parse_ops(loop.ops), loop.config, /*world=*/GetParam());
      Json json = to_json(result);
      for (Json& update : json["updates"]) update = Json(update["counts"]);
      EXPECT_EQ(json, loop.contract);
      if (!loop.loss_scales.empty()) {
        EXPECT_EQ(result.loss_scales, loop.loss_scales);
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(World, RecordedLoops, ::testing::Values(1, 2, 3, 8));

TEST(ZeroSuite, TheReferenceHoldsAndEveryInvariantIsEvaluated) {
  std::map<std::string_view, std::uint64_t> evaluations;
  for (std::uint64_t seed = 0; seed < 300 && !HasFailure(); ++seed) {
    for (const auto& [name, count] : expect_holds(draw_scenario(zero_suite(), seed)).evaluations) {
      evaluations[name] += count;
    }
  }
  for (const Invariant& invariant : zero_suite().invariants()) {
    EXPECT_GT(evaluations[invariant.name], 0) << invariant.name;
  }
}

TEST(ZeroSuite, EverySingleCallHolds) {
  const Enumeration enumeration = zero_enumeration(1);
  std::set<std::string> workloads;
  for (std::uint64_t number = 0; number < enumeration.size; ++number) {
    if (const std::optional<Scenario> scenario = enumeration.at(number)) {
      expect_holds(*scenario);
      workloads.insert(dump_json(scenario->workload));
    }
  }
  // All ops but no_sync:end, at 4 stages and in 3 modes.
  EXPECT_EQ(workloads.size(), (all_ops().size() - 1) * 4 * 3);
}

TEST(ZeroSuite, SearchesAroundAConfig) {
  for (const char* name : {"zero1-fp16", "zero2-bf16", "zero3-auto"}) {
    const std::string path = testing::source_path(fmt::format("fixtures/configs/{}.json", name));
    const EngineConfig given = read_deepspeed_file(path).engine;
    for (std::uint64_t seed = 0; seed < 10; ++seed) {
      const Scenario scenario = draw_scenario(zero_suite(), seed, {.config = read_json_file(path)});
      expect_holds(scenario);
      const ZeroWorkload workload = read(scenario.workload);
      EXPECT_EQ(workload.config.stage, given.stage);
      EXPECT_EQ(workload.config.dtype, given.dtype);
      if (workload.model.kind == ModelKind::mlp) {
        EXPECT_EQ(workload.config.optimizer, given.optimizer);
      }
    }
  }
}

TEST(ZeroSuite, VariesAnAccumulationThatIsAutoUnlessItIsFixed) {
  const auto drawn = [](const SearchSpace& space) {
    std::set<std::int64_t> values;
    for (std::uint64_t seed = 0; seed < 150; ++seed) {
      values.insert(read(draw_scenario(zero_suite(), seed, space).workload)
                        .config.gradient_accumulation_steps);
    }
    return values;
  };
  const Json config = read_json_file(testing::source_path("fixtures/configs/zero3-auto.json"));
  EXPECT_THAT(drawn({.config = config}), ::testing::ElementsAre(1, 2, 3, 4, 5));
  EXPECT_THAT(drawn({.config = config, .gas = 7}), ::testing::ElementsAre(7));
  EXPECT_THAT(drawn({.gas = 7}), ::testing::ElementsAre(7));
}

TEST(ZeroSuite, KnowsEveryAddressOfItsCalls) {
  testing::expect_every_address_is_possible(zero_suite(), 40);
}

TEST(ZeroSuite, DrawsEveryStageWithEveryDtypeAndOffload) {
  std::set<std::tuple<int, Dtype, bool, ModelKind>> combinations;
  std::set<int> worlds;
  for (std::uint64_t seed = 0; seed < 1500; ++seed) {
    const Json json = draw_scenario(zero_suite(), seed).workload;
    const ZeroWorkload workload = read(json);
    ASSERT_EQ(to_json(workload), json);
    combinations.emplace(workload.config.stage, workload.config.dtype,
                         workload.config.offload_optimizer, workload.model.kind);
    worlds.insert(workload.world);
  }
  EXPECT_EQ(combinations.size(), 4 * 3 * 2 * 2);
  EXPECT_EQ(worlds.size(), 8);
}

TEST(ZeroSuite, SimplifyingComesToAnEnd) {
  for (std::uint64_t seed = 0; seed < 10; ++seed) {
    Draw draw(seed, false);
    std::vector<Json> candidates = {draw_scenario(zero_suite(), seed).workload};
    for (int steps = 0; !candidates.empty(); ++steps) {
      ASSERT_LT(steps, 200) << candidates[0];
      candidates = zero_suite().simpler(draw.one_of(candidates));
    }
  }
}

TEST(ZeroSuite, AFaultThatStopsTheRanksIsNoViolation) {
  const Outcome outcome =
      expect_holds({.workload = {{"ops", "backward step backward step"}},
                    .faults = {{.effect = sim::Effect::kill, .task = "rank 1", .during = "step"}}});
  EXPECT_EQ(outcome.strikes.size(), 1);
}

TEST(ZeroWorkload, AnErrorNamesThePlace) {
  const std::pair<const char*, const char*> cases[] = {
      {R"({})", "\"ops\" is missing"},
      {R"({"ops": "backward stop"})", "test: ops: op 1"},
      {R"({"ops": "step", "world": 1025})", "test: world"},
      {R"({"ops": "step", "config": {"fp16": 1}})", "test: config.fp16"},
      {R"({"ops": "step", "overflow": {"rank": 2}})", "test: overflow.rank"},
      {R"({"ops": "step", "model": {"layers": [{"tied_to": 0}]}})", "model.layers[0].tied_to"},
      {R"({"ops": "step", "model": {"layers": [{"frozen": true}]}})", "nothing to train"},
      {R"({"ops": "backward", "repeat": 100, "world": 1024})", "100 backward passes on 1024 ranks"},
      {R"({"ops": "backward step", "repeat": 200,
           "config": {"fp16": {"enabled": true, "loss_scale_window": 1}}})",
       "the loss scale would be"},
  };
  for (const auto& [text, message] : cases) {
    EXPECT_THAT([&] { read(Json::parse(text)); }, ThrowsMessage<UsageError>(HasSubstr(message)));
  }
}

TEST(ZeroWorkload, ADamagedOneIsValidOrRefused) {
  const std::string sample = R"({"ops": "backward:inf step", "repeat": 2, "world": 3, "model":
      {"kind": "mlp", "width": 3, "seed": 1, "layers": [{"size": 2, "unused_on_ranks": [1]},
      {"tied_to": 0, "uses": 2}]}, "overflow": {"rank": 1, "element": 7, "value": "nan"}})";
  for (const std::string& text : testing::mutations(sample, 1000)) {
    try {
      const Json json = to_json(read(parse_json(text, "test")));
      EXPECT_EQ(to_json(read(json)), json);
    } catch (const UsageError& error) {
      EXPECT_THAT(error.what(), HasSubstr("test"));
    }
  }
}

}  // namespace
}  // namespace derail::props
