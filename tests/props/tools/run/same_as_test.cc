#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "props/tools/run/checks/same_as/comparison.h"
#include "tests/props/tools/run/made_up_job.h"

namespace derail::props::job {
namespace {

using ::testing::HasSubstr;

FormComparison compared(const RankLogs& job, const RankLogs& other, std::int64_t merged = 1) {
  return compare_forms(WholeModel(job), WholeModel(other), {merged});
}

std::string story_of(const FormComparison& comparison) {
  return comparison.finding ? comparison.finding->text : "";
}

/// As a framework would run it, with a setting for its accumulation.
RankLogs under_framework(const MadeUpJob& job) {
  RankLogs logs = job.logs();
  for (RankLog& rank : logs) {
    rank.setup.accumulation = job.gas;
    for (auto& step : rank.steps) step.micro_batches = job.gas;
  }
  return logs;
}

TEST(SameAs, OnlyRandomnessExcusesADifference) {
  const RankLogs job = MadeUpJob().logs();
  const FormComparison sharded = compared(job, MadeUpJob{.sharded = true}.logs());
  EXPECT_EQ(story_of(sharded), "");
  EXPECT_EQ(sharded.updates, 4);

  RankLogs doubled = MadeUpJob{.change = [](float value) { return 2 * value; }}.logs();
  EXPECT_THAT(story_of(compared(job, doubled)), HasSubstr("0.5 times"));
  doubled[0].gradients.backwards[0].traits = {"random"};
  EXPECT_THAT(story_of(compared(job, doubled)), HasSubstr("0.5 times"));
  for (RankLog& rank : doubled) rank.gradients.applications[0].gradients["a"].values[0] += 1;
  EXPECT_EQ(story_of(compared(job, doubled)), "");
  EXPECT_THAT(compared(job, doubled).obstacle, HasSubstr("random numbers"));
}

TEST(SameAs, AnotherRateOrLengthIsADifference) {
  const RankLogs job = MadeUpJob().logs();
  RankLogs other = job;
  for (RankLog& rank : other) rank.gradients.applications[2].rates["a"] /= 2;
  EXPECT_THAT(story_of(compared(job, other)), HasSubstr("learning rate"));
  other = job;
  for (RankLog& rank : other) {
    rank.steps.pop_back();
    rank.gradients.applications.pop_back();
  }
  EXPECT_THAT(story_of(compared(job, other)), HasSubstr("makes 4 updates"));
}

TEST(SameAs, NamesTheParameterThatDiffersAndItsFactor) {
  const MadeUpJob summed{
      .weight = [](const std::string& name, auto...) { return name == "b" ? 3.0 : 1.0; }};
  const std::string story = story_of(compared(summed.logs(), MadeUpJob().logs()));
  EXPECT_THAT(story, HasSubstr("b: 3 times the other form's"));
  EXPECT_THAT(story, ::testing::Not(HasSubstr("a: ")));
}

TEST(SameAs, OnlyFormsWithTheSameParametersGetNewWeights) {
  const RankLogs job = MadeUpJob().logs();
  RankLogs other = MadeUpJob{.seed = 2}.logs();
  EXPECT_EQ(weights_to_replace(WholeModel(job), WholeModel(other)).size(), 2);
  EXPECT_TRUE(weights_to_replace(WholeModel(job), WholeModel(job)).empty());
  for (RankLog& rank : other) rank.gradients.names[0].whole = "c";
  EXPECT_TRUE(weights_to_replace(WholeModel(job), WholeModel(other)).empty());
}

TEST(SameAs, AMergedFormDiffersOnlyIfItIsAnotherSumOfAllTheBackwards) {
  const RankLogs job = under_framework({});
  // The made-up clipping scales each parameter by itself, which a real one does not.
  const auto summing = [&](double first, double noise) {
    RankLogs merged = job;
    for (auto& [name, sum] : merged[0].gradients.applications[0].gradients) {
      sum.values = {};
      sum.values[0] = static_cast<float>(noise);
      for (const RankLog& rank : job) {
        for (int i = 0; i < 3; ++i) {
          const auto& own = rank.gradients.backwards[i].gradients.at(name).values;
          const auto weight = static_cast<float>(i == 0 ? first : 1);
          for (std::size_t k = 0; k < own.size(); ++k) sum.values[k] += weight * own[k];
        }
      }
    }
    return compared(job, merged, 3);
  };
  EXPECT_THAT(story_of(summing(2, 0)), HasSubstr("count from 0.75 to 1.5 times"));
  EXPECT_THAT(summing(0, 0).obstacle, HasSubstr("other samples"));
  EXPECT_THAT(summing(2, 5).obstacle, HasSubstr("contrastive"));
}

TEST(SameAs, AScriptsOwnLoopMayHaveASummedLossAndItsOwnSchedule) {
  RankLogs job = under_framework({});
  const RankLogs tripled = MadeUpJob{.change = [](float value) { return 3 * value; }}.logs();
  EXPECT_THAT(compared(job, tripled, 3).obstacle, HasSubstr("as a sum does"));
  RankLogs slower = job;
  for (RankLog& rank : slower) rank.gradients.applications[1].rates["a"] /= 2;
  EXPECT_EQ(story_of(compared(job, slower, 3)), "");

  for (RankLog& rank : job) {
    rank.setup.micro_batch = 2;
    for (auto& step : rank.steps) step.loader.emplace();
  }
  EXPECT_THAT(story_of(compared(job, tripled, 3)), HasSubstr("0.333 times"));
  EXPECT_THAT(story_of(compared(job, slower, 3)), HasSubstr("learning rate"));
}

}  // namespace
}  // namespace derail::props::job
