// Each invariant fails when what a correct engine was seen to do is altered.

#include "props/suites/zero/judge.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "props/suites/zero/invariants.h"
#include "props/suites/zero/story.h"

namespace derail::props {
namespace {

using ::testing::HasSubstr;
using Alter = std::function<void(std::vector<Row>&)>;

constexpr const char* kOneHot = R"({"config": {"gradient_accumulation_steps": 2}, "ops":
    "backward step zero_grad backward step no_sync:begin step no_sync:end backward:inf step step"})";

class Altered {
 public:
  explicit Altered(std::string_view workload)
      : plan_(read_zero_workload(JsonView(Json::parse(workload), "test"))) {
    sim::World world(/*seed=*/1);
    Run run(world, nullptr, "cpu");
    transcript_ = play(plan_, Version::as_written, run).value();
  }

  /// "invariant: explanation", or empty. With a twin's version, the altered play is the twin.
  std::string verdict(const Alter& alter, Version version = Version::as_written) const {
    Transcript altered = transcript_;
    alter(altered.rows);
    sim::World world(/*seed=*/1);
    Run run(world, nullptr, "cpu");
    if (version == Version::as_written) {
      judge(plan_, altered, run);
    } else {
      judge_twin(plan_, transcript_, altered, version, run);
    }
    const auto& violation = run.violation();
    return violation ? violation->invariant + ": " + violation->explanation : "";
  }

  const ZeroPlan& plan() const { return plan_; }

 private:
  ZeroPlan plan_;
  Transcript transcript_;
};

WeightChange& some_change(Row& row) {
  return std::ranges::find_if(row, [](const auto& one) { return !one.changes.empty(); })
      ->changes[0];
}

TEST(Judge, NoticesEachKindOfDifference) {
  const Altered play(kOneHot);
  const auto expect = [&](const Invariant& invariant, const Alter& alter) {
    EXPECT_THAT(play.verdict(alter), ::testing::StartsWith(std::string(invariant.name)));
  };
  EXPECT_EQ(play.verdict([](auto&) {}), "");
  expect(kValidCallsSucceed, [](auto& rows) { rows[2][1].refusal = "no"; });
  expect(kInvalidCallsRefused, [](auto& rows) { rows[6][1].refusal.reset(); });
  expect(kRanksAgree, [](auto& rows) { rows[0][1].progress.window.closed = true; });
  expect(kForwardSeesWeights, [](auto& rows) { rows[8][1].seen = rows[0][1].seen; });
  expect(kForwardSeesWeights, [](auto& rows) { rows[0][1].constant_buffer = 2; });
  expect(kOverflowSkipsUpdate, [](auto& rows) { rows[10][0].changes.push_back({0, 0, 1}); });
  expect(kCountsOnce, [](auto& rows) { rows[1][0].changes.push_back({1, 0, 1}); });
  expect(kCountersInStep, [](auto& rows) {
    for (Observation& observation : rows[2]) observation.progress.counters.micro_step_id = 0;
  });
  expect(kCountersInStep, [](auto& rows) {
    for (Observation& observation : rows[4]) observation.learning_rate *= 1.000001;
  });
  expect(kOneWarning, [](auto& rows) { rows[2][1].zero_grad_warnings = 0; });
  expect(kOneWarning, [](auto& rows) { rows[3][0].zero_grad_warnings = 1; });
}

TEST(Judge, SaysHowOftenAMicroBatchCounted) {
  const Altered play(kOneHot);
  const Alter one_rank_twice = [](auto& rows) { some_change(rows[4]).value *= 2; };
  EXPECT_EQ(play.verdict(one_rank_twice),
            "each-micro-batch-counts-once: op 4 (step): expected it to apply micro-batches 0, 1 "
            "once; it applied micro-batches 0 (1 or 2 times, by rank or shard); 1 once");
  EXPECT_THAT(play.verdict(one_rank_twice, Version::without_restarts),
              HasSubstr("restart-changes-nothing: op 4 (step)"));
  EXPECT_THAT(play.verdict([](auto& rows) { ++rows[3][1].own_state; }, Version::engine_calls_only),
              HasSubstr("calls-interchangeable: op 3 (backward): rank 1"));
}

TEST(Judge, NamesTheFieldsThatDifferAndNoOthers) {
  const Altered play(kOneHot);
  EXPECT_THAT(play.verdict([](auto& rows) { rows[0][1].progress.loss_scale.stable_updates = 7; }),
              ::testing::EndsWith("rank 1 has updates since the scale changed 7, not 0"));
}

TEST(ZeroStory, OpensWithTheOptimizerSettingsThatAreSet) {
  const Altered play(R"({"ops": "backward step", "model": {"kind": "mlp"}, "config": {
      "gradient_clipping": 0.5, "optimizer": {"type": "SGD", "params": {"lr": 0.25, "momentum": 0.5}}}})");
  EXPECT_THAT(opening_line(play.plan(), Version::as_written),
              ::testing::EndsWith("; SGD, lr 0.25, momentum 0.5, clipping at 0.5"));
}

// Bounds so wide that they admit anything would pass every other test.
TEST(Judge, TheOraclesBoundsAreNarrow) {
  const std::tuple<const char*, const char*, float> cases[] = {
      {"SGD", "", 1e-4F},
      {"AdamW", "", 1e-4F},
      {"SGD", R"("fp16": {"enabled": true, "loss_scale": 8},)", 0.02F},
      {"SGD", R"("bf16": {"enabled": true},)", 0.1F},
  };
  for (const auto& [optimizer, precision, fraction] : cases) {
    const Altered play(fmt::format(R"({{"ops": "backward backward step", "model": {{"kind": "mlp"}},
        "config": {{{} "optimizer": {{"type": "{}", "params": {{"lr": 0.25}}}}}}}})",
                                   precision, optimizer));
    const Weights initial = initial_weights(play.plan().layout, 0);
    const Alter moves_too_far = [&](auto& rows) {
      for (Observation& observation : rows[2]) {
        for (auto& [parameter, element, value] : observation.changes) {
          value += fraction * (value - initial[parameter][element]);
        }
      }
    };
    EXPECT_EQ(play.verdict([](auto&) {}), "");
    EXPECT_THAT(play.verdict(moves_too_far), HasSubstr("matches-oracle")) << optimizer << precision;
  }
}

}  // namespace
}  // namespace derail::props
