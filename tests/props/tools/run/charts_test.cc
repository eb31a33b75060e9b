#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "props/tools/run/checks/data/sample_charts.h"
#include "props/tools/run/save_chart.h"
#include "props/tools/run/secrets.h"
#include "props/tools/run/source_file.h"
#include "props/tools/run/update_chart.h"
#include "tests/props/tools/run/made_up_run.h"
#include "tests/support/drawn_chart.h"
#include "tests/support/scratch.h"

namespace derail::props::job {
namespace {

using sim::Effect;
using testing::drawn;
using ::testing::ElementsAre;

TEST(UpdateChart, ShowsWhichPartDiffersFromWhichUpdateOnAnyRank) {
  std::vector<PlayedJob> jobs = {{made_up_log(0, 3), ResumePoint{0, {0, 0}}},
                                 {made_up_log(2, 6), ResumePoint{2, {2, 2}}}};
  EXPECT_TRUE(update_chart(made_up_reference(), jobs).value().curves.empty());
  jobs[1].log.ranks[0].steps[2].rates = "0.5, 0.1";
  jobs[1].log.ranks[1].steps[3].after = "other";
  const Chart chart = update_chart(made_up_reference(), jobs).value();
  EXPECT_THAT(drawn(chart),
              ElementsAre("uninterrupted run [.!.!.!]", "job 1 starts, and is killed",
                          "every part [+++   ]", "job 2 resumes after update 2, and finishes",
                          "batch [  ++++]", "model's output [  ++++]", "learning rate [  ++X+]",
                          "optimizer state [  ++++]", "new weights [  +++X]"));
  EXPECT_THAT(chart.curves.at(1).values, ElementsAre(0.1, 0.1, 0.1, 0.1, 0.5, 0.1));
}

TEST(UpdateChart, OfALongJobHasTheFirstDifference) {
  const Reference reference{.uninterrupted = [] {
    JobLog log = made_up_log(0, 1000);
    log.end = sim::job::JobEnd::finished;
    return log;
  }()};
  std::vector<PlayedJob> jobs = {{made_up_log(0, 2), ResumePoint{0, {0, 0}}},
                                 {made_up_log(2, 1000), ResumePoint{2, {2, 2}}}};
  jobs[1].log.ranks[0].steps[497].after = "other";
  const Chart chart = update_chart(reference, jobs).value();
  EXPECT_THAT(chart.left_out, ElementsAre("Only updates 485 to 604 of 1000 are drawn."));
  EXPECT_EQ(chart.rows.back().cells.at(15).mark, Mark::bad);
}

TEST(SaveChart, ClaimsNothingOfAnOperationThatWasNotTried) {
  Reference reference = made_up_reference();
  EXPECT_FALSE(save_chart(reference, {}));
  for (sim::job::FaultPoint& point : reference.uninterrupted.points) {
    if (point.kind == "write") point.kind = "rank 0 write train.py:9 write write a-N.pt again";
  }
  const auto at = [](Effect effect, const char* call, const char* during) {
    return sim::Fault{.effect = effect, .task = "rank 0", .call = call, .during = during};
  };
  const std::vector<TriedFault> tried = {
      {at(Effect::kill_all, "write", "job 1 update 4"), {"restart-fails"}},
      {at(Effect::eio, "rename", "job 1 update 4")},
      {at(Effect::sigterm, "all_reduce", "job 1 update 3"), {"hang"}},
      {stop_after_save(1, 2)}};
  EXPECT_THAT(drawn(save_chart(reference, tried).value()),
              ElementsAre("save after update 2", "rank 0: write a-N.pt [??]train.py:9 write",
                          "rank 0: rename [??]", "the save is finished [+?]", "save after update 4",
                          "rank 0: write a-N.pt [X?]train.py:9 write: restart-fails",
                          "rank 0: rename [?+]", "the save is finished [??]", "save after update 6",
                          "rank 0: write a-N.pt [??]train.py:9 write", "rank 0: rename [??]",
                          "the save is finished [??]"));
}

TEST(SaveChart, BlamesNoFaultForARunThatHadAnother) {
  const sim::Fault kill{.effect = Effect::kill_all};
  const sim::Fault error{.effect = Effect::eio};
  EXPECT_EQ(sole_fault({.faults = {kill}}), kill);
  EXPECT_EQ(sole_fault({.faults = {error, stop_after_save(1, 2)}}), error);
  EXPECT_FALSE(sole_fault({.faults = {stop_after_save(1, 2), kill}}));
  EXPECT_FALSE(sole_fault({.faults = {stop_after_save(1, 2), stop_after_save(2, 2)}}));
}

TEST(SampleCharts, ShowRepeatsAcrossRanksAndAnOrderThatComesAgain) {
  std::vector<sim::job::RankLog> ranks(2);
  const std::vector<Samples> shares = {{"3", "0"}, {"1", "3"}, {"3", "0"}, {"2", "1"}};
  for (int number = 0; number < 4; ++number) {
    ranks[number % 2].loaders.passes[number] = {.size = 4,
                                                .splits = true,
                                                .is_trained_on = true,
                                                .has_ended = true,
                                                .batches = {{shares[number], shares[number]}}};
  }
  const std::vector<Chart> charts = sample_charts(trained_loaders(ranks));
  ASSERT_EQ(charts.size(), 2);
  EXPECT_THAT(drawn(charts[0]), ElementsAre("epoch 1 [+!?]2 once, 1 more often, 1 never",
                                            "epoch 2 [+]4 once, 0 more often, 0 never"));
  EXPECT_EQ(charts[0].rows[0].cells[0].share, 0.5);
  EXPECT_THAT(drawn(charts[1]),
              ElementsAre("epoch 1 [!.]", " [.!]", "epoch 2 [..]the order of epoch 1", " [..]"));
  EXPECT_EQ(charts[1].rows[3].cells[0].text, "2");
}

TEST(UsersSource, HasNoWrittenSecret) {
  EXPECT_EQ(without_written_secrets("login(\"me\", token='hf_abc')\n"
                                    "os.environ[\"WANDB_API_KEY\"] = \"a b\"\n"
                                    "run('x --password abc')\n"
                                    "url = 's3://me:abc@host/x'\n"
                                    "pad_token = '<pad>'"),
            "login(\"me\", token='***')\n"
            "os.environ[\"WANDB_API_KEY\"] = \"***\"\n"
            "run('x --password***')\n"
            "url = 's3://me:***@host/x'\n"
            "pad_token = '<pad>'");
}

TEST(UsersSource, HasNoneInATracebackEither) {
  EXPECT_EQ(without_quoted_secrets("token isn't set\n  File \"a.py\", line 2, in f\n"
                                   "    login(\n        token='abc')\nError\ntoken isn't set"),
            "token isn't set\n  File \"a.py\", line 2, in f\n"
            "    login(\n        token='***')\nError\ntoken isn't set");
}

TEST(UsersSource, IsTheJobsOwnCodeWhereverItIsInstalled) {
  testing::Scratch scratch;
  for (const char* name : {"work/a.py", "site/own/b.py", "site/torch/c.py"}) {
    scratch.write(name, "token = 'abc'");
  }
  const sim::job::CodeFolders folders{.libraries = {scratch / "site/"},
                                      .working = scratch / "work/",
                                      .installed = {scratch / "site/own/"}};
  EXPECT_EQ(users_source("a.py", folders), "token = '***'");
  EXPECT_NE(users_source("own/b.py", folders), "");
  EXPECT_EQ(users_source("torch/c.py", folders), "");
}

}  // namespace
}  // namespace derail::props::job
