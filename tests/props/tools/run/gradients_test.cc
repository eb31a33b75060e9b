#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "props/tools/run/checks/gradients/account.h"
#include "tests/props/tools/run/made_up_job.h"

namespace derail::props::job {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

constexpr int kSeeds = 600;

std::set<std::string_view> causes_in(const RankLogs& logs) {
  std::set<std::string_view> causes;
  for (const Difference& found : account_for_gradients(logs).findings) {
    causes.insert(found.cause->invariant.name);
  }
  return causes;
}

Json account_of(const RankLogs& logs) { return account_for_gradients(logs).json; }

/// Large enough, and with backwards unlike enough, that every weight can be told.
MadeUpJob clear_job(int seed) {
  MadeUpJob job = MadeUpJob::drawn(seed);
  job.size = 256;
  job.gas = std::max(job.gas, 2);
  job.common = 0;
  job.says_half = job.rounds;
  return job;
}

TEST(Gradients, EvenWeightsRaiseNoAlarmWhateverTheSizeAndRounding) {
  for (int seed = 0; seed < kSeeds; ++seed) {
    EXPECT_THAT(causes_in(MadeUpJob::drawn(seed).logs()), IsEmpty()) << "seed " << seed;
  }
}

TEST(Gradients, WhatAnyRankCannotFollowIsNamed) {
  RankLogs logs = MadeUpJob().logs();
  logs[0].gradients.unaccounted = {{"users", "they are fused"}};
  logs[1].gradients.unaccounted = {{"items", "they are fused"}, {"users", "they are fused"}};
  EXPECT_EQ(
      account_of(logs)["cannot_tell"],
      Json::array({"whether the gradients of items and users are applied, since they are fused."}));
}

TEST(Gradients, AParameterThatMovesWithNoGradientAndNoOptimizerIsNamed) {
  RankLogs logs = MadeUpJob{.ranks = 1}.logs();
  for (Backward& backward : logs[0].gradients.backwards) {
    Sketch& table = backward.weights["table"] = {.known = 1, .size = 1, .is_whole = true};
    table.values[0] = static_cast<float>(backward.update);
  }
  EXPECT_THAT(account_of(logs)["cannot_tell"].dump(), HasSubstr("of table are applied, since no"));
}

TEST(Gradients, ClippingByValueRaisesNoAlarm) {
  for (int seed = 0; seed < kSeeds; ++seed) {
    MadeUpJob job = MadeUpJob::drawn(seed);
    const auto limit = static_cast<float>(std::ldexp(0.25, seed % 7));
    job.change = [&](float value) { return std::clamp(value, -limit, limit); };
    EXPECT_THAT(causes_in(job.logs()), IsEmpty()) << "seed " << seed;
  }
}

TEST(Gradients, OneWrongWeightIsFoundAndMeasured) {
  for (int seed = 0; seed < kSeeds / 4; ++seed) {
    MadeUpJob job = clear_job(seed);
    const int rank = seed % job.ranks;
    const int position = seed / 4 % (job.gas - 1);
    const double wrong = seed % 3 == 0 ? 2 : 0;
    job.weight = [&](const std::string& name, int update, int at_rank, int at_position) {
      return name == "b" && update == 2 && at_rank == rank && at_position == position ? wrong : 1;
    };
    const RankLogs logs = job.logs();
    ASSERT_THAT(causes_in(logs),
                ElementsAre(wrong == 0 ? "gradient-dropped" : "gradient-misweighted"))
        << "seed " << seed;
    const Json rows = account_of(logs)["rows"];
    const auto row = std::ranges::find(rows, Json::array({"b"}),
                                       [](const Json& each) { return each["parameters"]; });
    ASSERT_NE(row, rows.end()) << "seed " << seed;
    EXPECT_EQ((*row)["updates"], Json::array({2}));
    EXPECT_NEAR((*row)["ranks"][rank][position]["weight"].get<double>(), wrong, 0.11);
  }
}

TEST(Gradients, ADroppedBackwardIsNeverSaidToCountOnce) {
  for (int seed = 0; seed < kSeeds; ++seed) {
    MadeUpJob job = MadeUpJob::drawn(seed);
    job.weight = [](const std::string&, int, int rank, int position) {
      return rank + position > 0;
    };
    for (const Json& row : Json(account_of(job.logs())["rows"])) {
      EXPECT_EQ(row["ranks"][0][0].value("weight", 0.0), 0) << "seed " << seed;
    }
  }
}

TEST(Gradients, AGradientThatIsNotClearedIsRepeated) {
  for (int seed = 0; seed < kSeeds / 10; ++seed) {
    MadeUpJob job = clear_job(seed);
    job.carried = 1;
    EXPECT_THAT(causes_in(job.logs()), ElementsAre("gradient-repeated")) << "seed " << seed;
  }
}

TEST(Gradients, ARepeatThatCannotShowIsNotSaidToBeAbsent) {
  for (int seed = 0; seed < kSeeds / 2; ++seed) {
    MadeUpJob job = MadeUpJob::drawn(seed);
    job.carried = 1;
    for (const Json& row : Json(account_of(job.logs())["rows"])) {
      if (row["updates"].back() == 1) continue;
      EXPECT_NE(row["earlier"].value("weight", 1.0), 0) << "seed " << seed;
    }
  }
}

TEST(Gradients, ParallelGradientsCannotBeTold) {
  const Json account = account_of(MadeUpJob{.common = 1e6}.logs());
  EXPECT_EQ(account["known"], 0);
  EXPECT_THAT(account["cannot_tell"][0].get<std::string>(), HasSubstr("parallel"));
}

TEST(Gradients, RanksMayBeWeightedByTheirTokensButNotByTheirNumber) {
  MadeUpJob job;
  job.weight = [](const std::string&, int update, int rank, int) { return 1.0 + rank * update; };
  EXPECT_THAT(causes_in(job.logs()), IsEmpty());
  EXPECT_GT(account_of(job.logs())["excused"], 0);
  job.weight = [](const std::string&, int, int rank, int) { return 1.0 + rank; };
  EXPECT_THAT(causes_in(job.logs()), ElementsAre("gradient-misweighted"));
}

TEST(Gradients, AnOverflowExcusesOnlyWhatItsWindowCouldHaveSkipped) {
  MadeUpJob job{.gas = 4};
  job.weight = [](const std::string&, int update, int, int position) {
    return update != 2 || position >= 2;
  };
  RankLogs logs = job.logs();
  EXPECT_THAT(causes_in(logs), ElementsAre("gradient-dropped"));
  logs[1].gradients.backwards[4].gradients["a"].values[0] = HUGE_VALF;
  EXPECT_THAT(causes_in(logs), IsEmpty());

  job.weight = [](const std::string&, int update, int, int position) {
    return update != 2 || position == 3;
  };
  logs = job.logs();
  logs[1].gradients.backwards[0].gradients["a"].values[0] = HUGE_VALF;
  EXPECT_THAT(causes_in(logs), ElementsAre("gradient-dropped"));
}

TEST(Gradients, ABackwardAtOtherWeightsIsNotOwed) {
  MadeUpJob job{.ranks = 1, .gas = 2};
  job.weight = [](const std::string&, int, int, int position) { return position; };
  RankLogs logs = job.logs();
  EXPECT_THAT(causes_in(logs), ElementsAre("gradient-dropped"));
  for (Backward& backward : logs[0].gradients.backwards) backward.edited = {"a", "b"};
  EXPECT_THAT(causes_in(logs), IsEmpty());
}

TEST(Gradients, CopiesMayBeApartForAsLongAsTheyWereBeforeTheyMetAgain) {
  RankLogs logs = MadeUpJob().logs();
  logs[1].gradients.applications[1].weights["a"].values[0] += 1;
  EXPECT_THAT(causes_in(logs), IsEmpty());
  logs[1].gradients.applications[3].weights["a"].values[0] += 1;
  EXPECT_THAT(causes_in(logs), IsEmpty());
  logs[1].gradients.applications[2].weights["a"].values[0] += 1;
  logs[1].gradients.backwards[9].weights["a"].values[0] += 1;
  EXPECT_THAT(causes_in(logs), ElementsAre("ranks-diverge"));
}

TEST(Gradients, ALossScaleMustNotReachTheOptimizer) {
  RankLogs logs = MadeUpJob().logs();
  for (RankLog& rank : logs) {
    for (Backward& backward : rank.gradients.backwards) backward.loss_scale = 65536;
  }
  EXPECT_THAT(causes_in(logs), ElementsAre("gradient-misscaled"));
  for (RankLog& rank : logs) {
    for (Application& step : rank.gradients.applications) step.unscales = true;
  }
  EXPECT_THAT(causes_in(logs), IsEmpty());
  logs[1].gradients.applications[2].clipped_scale = 65536;
  EXPECT_THAT(causes_in(logs), ElementsAre("gradient-misscaled"));
}

TEST(Gradients, EvalModeCountsOnlyIfEveryBackwardOfAnUpdateHasIt) {
  RankLogs logs = MadeUpJob().logs();
  std::vector<Backward>& backwards = logs[0].gradients.backwards;
  for (const int i : {1, 2}) backwards[i].in_eval_mode = {{"drop", "dropout", {"a"}}};
  EXPECT_THAT(causes_in(logs), IsEmpty());
  backwards[0].in_eval_mode = backwards[1].in_eval_mode;
  EXPECT_THAT(causes_in(logs), ElementsAre("trains-in-eval-mode"));
}

TEST(Gradients, AParameterWithNoGradientIsAFindingOnlyIfItFeedsTheLoss) {
  RankLogs logs = MadeUpJob{.ranks = 1}.logs();
  for (Backward& backward : logs[0].gradients.backwards) backward.gradients.erase("a");
  for (Application& step : logs[0].gradients.applications) step.gradients["a"].values = {};
  EXPECT_THAT(causes_in(logs), IsEmpty());
  logs[0].gradients.feeding_loss = {"a"};
  EXPECT_THAT(causes_in(logs), ElementsAre("parameter-never-updated"));
}

TEST(GradientLog, AnUpdatePastTheLimitIsCutOffWhole) {
  sim::job::GradientLog log;
  for (int update = 1; update < 200; ++update) {
    log.add("apply",
            {{"update", update},
             {"optimizer", 0},
             {"unscales", false},
             {"clipped_scale", 0},
             {"sketches", Json::array()}},
            "", {});
  }
  EXPECT_EQ(log.updates(), sim::job::GradientLog::kMostUpdates);
  EXPECT_EQ(log.cut_at, sim::job::GradientLog::kMostUpdates + 1);
}

}  // namespace
}  // namespace derail::props::job
