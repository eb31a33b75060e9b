// With 32 or more, a pass first tries to show from names alone that nothing expires.

#include <algorithm>
#include <numeric>
#include <random>

#include "model/checkpoint/eval_log.h"
#include "tests/model/checkpoint/cluster.h"

namespace derail::testing {
namespace {

TEST_ON_EVERY_STORAGE(ManyCheckpoints);

TEST_P(ManyCheckpoints, APassRemovesJustWhatAFullSurveyWould) {
  int idle_passes = 0;
  for (unsigned seed = 1; seed <= 12; ++seed) {
    std::minstd_rand random(seed);
    Cluster cluster(GetParam());
    Steps steps(36);
    std::iota(steps.begin(), steps.end(), 1);
    std::ranges::shuffle(steps, random);
    cluster.prepare(steps);
    std::string evals;
    for (const Step step : {steps[0], steps[1], steps[20], Step{1}}) {
      const auto bonus = step == steps[0] ? 6 : 0;
      evals += format_eval_line(step, {{"auc", static_cast<double>(random() % 9 + bonus)}});
    }
    if (seed % 4 == 0) evals += "{\"global_st";
    cluster.write_evals(evals);
    // Saving a step again voids its result, and shows that the tear is dead.
    cluster.prepare({steps[seed % 2 == 0 ? 20 : random() % 3]});
    cluster.prune();
    cluster.keep_with_best(35);
    cluster.options.retention.keep_awaiting_eval = seed % 3 == 0 ? 1 : 0;

    Steps expected;
    const EvalLog log = parse_eval_log(evals, "");
    for (const Verdict& verdict :
         decide_retention(cluster.survey().complete(), cluster.options.retention, log)) {
      if (!verdict.kept()) expected.push_back(verdict.checkpoint.step);
    }
    const PruneReport report = cluster.prune();
    EXPECT_EQ(report.error, "") << seed;
    EXPECT_EQ(report.removed, expected) << seed;
    idle_passes += report.verdicts.empty() ? 1 : 0;
  }
  EXPECT_GT(idle_passes, 0);
}

TEST_P(ManyCheckpoints, OneJustBeforeTheRecentGoesThoughTheOthersArePeriodic) {
  Cluster cluster(GetParam());
  Steps steps;
  for (Step step = 10; step <= 320; step += 10) steps.push_back(step);
  cluster.prepare(steps);
  cluster.prepare({321, 322, 323});
  cluster.keep(2);
  cluster.options.retention.keep_every_steps = 10;
  EXPECT_EQ(cluster.prune().removed, Steps{321});
}

TEST_P(ManyCheckpoints, AnOldOneDoesNotStayForAResultThatIsVoid) {
  Cluster cluster(GetParam());
  Steps steps(35);
  std::iota(steps.begin(), steps.end(), 2);
  cluster.prepare({1});
  cluster.write_evals(format_eval_line(1, {{"auc", 1}}));
  cluster.prepare({1});
  cluster.prepare(steps);
  cluster.prune();
  cluster.keep_with_best(35);
  EXPECT_EQ(cluster.prune().removed, Steps{1});
}

TEST(ManyCheckpointsOfTwoJobs, AreOrderedByTheirOwnNamesWhereAGuessIsWrong) {
  Cluster cluster(sim::Profile::posix);
  Steps steps(140);
  std::iota(steps.begin(), steps.end(), 1);
  // In the order of steps, it comes in the second row of names that a pass guesses.
  std::erase(steps, 131);
  cluster.prepare({131});
  cluster.prepare(steps);
  cluster.write_evals(format_eval_line(1, {{"auc", 1}}));
  cluster.keep_with_best(139);
  EXPECT_EQ(cluster.prune().removed, Steps{131});
}

TEST(ManyCheckpointsOfOneJob, AnIdlePassListsFewOfTheirDirectories) {
  Cluster cluster(sim::Profile::posix);
  Steps steps(40);
  std::iota(steps.begin(), steps.end(), 1);
  cluster.prepare(steps);
  cluster.write_evals(format_eval_line(1, {{"auc", 1}}));
  cluster.keep_with_best(39);
  int listings = 0;
  cluster.world.disk().on_call([&](const sim::StorageCall& call) {
    listings += call.name == "list" && call.path.find("ckpt-") != std::string_view::npos ? 1 : 0;
  });
  EXPECT_EQ(cluster.prune().removed, Steps{});
  EXPECT_GT(listings, 0);
  EXPECT_LT(listings, 20);
}

}  // namespace
}  // namespace derail::testing
