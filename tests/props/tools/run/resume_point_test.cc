#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "tests/props/tools/run/made_up_run.h"

namespace derail::props::job {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

JobLog with_first_weights(JobLog log, const std::string& weights) {
  for (auto& rank : log.ranks) rank.steps[0].before = weights;
  return log;
}

TEST(ResumePoint, IsWhereTheUninterruptedRunHadTheSameWeights) {
  const ResumePoint start = find_resume_point(made_up_reference(), {}, made_up_log(4, 6));
  EXPECT_EQ(start.updates, 4);
  EXPECT_THAT(start.steps, ElementsAre(4, 4));

  const JobLog past_the_end = with_first_weights(made_up_log(4, 5), "weights 6");
  EXPECT_EQ(find_resume_point(made_up_reference(), {}, past_the_end).updates, 6);
}

TEST(ResumePoint, TheOptimizerTellsApartUpdatesThatLeftTheWeightsAlone) {
  Reference reference = made_up_reference();
  for (auto& rank : reference.uninterrupted.ranks) {
    rank.steps[2].after = rank.steps[3].before = "weights 2";
  }
  EXPECT_EQ(find_resume_point(reference, {}, made_up_log(2, 3)).updates, 2);
  const JobLog later = with_first_weights(made_up_log(3, 4), "weights 2");
  EXPECT_EQ(find_resume_point(reference, {}, later).updates, 3);
}

TEST(ResumePoint, RanksThatLoadDifferentSavesHaveNone) {
  JobLog log = made_up_log(2, 6);
  log.ranks[1] = made_up_log(4, 6).ranks[1];
  EXPECT_EQ(find_resume_point(made_up_reference(), {}, log).updates, std::nullopt);
}

TEST(ResumePoint, WeightsOffTheCourseAreCountedFromTheJobThatMadeThem) {
  JobLog strayed = made_up_log(2, 4);
  for (auto& rank : strayed.ranks) rank.steps[1].after = "astray";
  const JobLog third = with_first_weights(made_up_log(4, 6), "astray");
  const ResumePoint start =
      find_resume_point(made_up_reference(), std::vector{Ancestor{&strayed, 2}}, third);
  EXPECT_EQ(start.updates, 4);
  EXPECT_THAT(start.steps, IsEmpty());
}

TEST(ResumePoint, UnknownWeightsAreAFreshStartUnlessTheyWereLoaded) {
  Reference reference = made_up_reference();
  JobLog log = with_first_weights(made_up_log(2, 4), "unseeded");
  EXPECT_EQ(find_resume_point(reference, {}, log).updates, std::nullopt);
  reference.fresh_weights = {"unseeded"};
  EXPECT_EQ(find_resume_point(reference, {}, log).updates, 0);
  log.files_read.clear();
  EXPECT_EQ(find_resume_point(made_up_reference(), {}, log).updates, 0);
}

TEST(ResumePoint, AJobThatMayYetLoadOverItsUpdatesHasNotBegun) {
  Reference reference = made_up_reference();
  reference.updates_thrown_away = 1;
  EXPECT_FALSE(has_begun_to_train(reference, made_up_log(0, 1)));
  EXPECT_TRUE(has_begun_to_train(reference, made_up_log(0, 2)));
  EXPECT_TRUE(has_begun_to_train(reference, made_up_log(5, 6)));
}

}  // namespace
}  // namespace derail::props::job
