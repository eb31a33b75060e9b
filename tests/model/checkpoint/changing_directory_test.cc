// Readers and passes whose model directory changes while they look at it.

#include <gmock/gmock.h>

#include "model/env/at_exit.h"
#include "tests/model/checkpoint/cluster.h"

namespace derail::testing {
namespace {

using namespace std::chrono_literals;
using sim::Effect;
using sim::Profile;
using ::testing::AnyOf;
using ::testing::HasSubstr;

TEST_ON_EVERY_STORAGE(ChangingDirectory);

TEST_P(ChangingDirectory, AReaderThatSavesOutrunFindsTheLatestAndGuessesNoBest) {
  const sim::Fault slow{.effect = Effect::delay,
                        .task = "reader",
                        .call = "open",
                        .path = "ckpt-1000/",
                        .times = 1000};
  Cluster cluster(GetParam(), {slow});
  cluster.prepare({1000});
  cluster.keep(8);
  cluster.options.retention.keep_every_steps = 1000;
  bool done = false;
  cluster.start(1, [&](const Job& job) {
    for (Step step = 1; !done; ++step) {
      job.save(step);
      job.env.tasks.sleep(900ms);
    }
  });
  cluster.world.start_process("reader", 1, [&](const Env& env) {
    const AtExit stop_the_job([&] { done = true; });
    const CheckpointManager manager(env, {.model_dir = "runs/a"});
    EXPECT_LT(manager.latest_checkpoint().value().step, 1000);
    EXPECT_THAT(error_of([&] { manager.best_checkpoint(); }), HasSubstr("change faster"));
  });
  EXPECT_EQ(cluster.finish().problems(), "");
}

TEST_P(ChangingDirectory, AStepThatIsSavedAgainDuringAPassGivesUpItsPlaceInTheQueueForEval) {
  const sim::Fault stall{
      .effect = Effect::delay, .task = "pruner", .call = "open", .path = "ckpt-20/"};
  Cluster cluster(GetParam(), {stall});
  cluster.prepare({10, 30, 20});
  cluster.keep(1);
  cluster.options.retention.keep_awaiting_eval = 1;
  cluster.options.retention.keep_every_steps = 30;
  cluster.run([](const Job& job) {
    job.manager.prune();
    job.env.tasks.sleep(500ms);
    job.save_each({10, 30});
  });
  EXPECT_EQ(cluster.steps(), (Steps{20, 30}));
}

/// `read` runs in another process, and stalls at each of its calls in turn while `change` runs.
void read_during(Profile profile, const std::string& evals, const Cluster::Main& change,
                 const std::function<void(CheckpointManager&)>& read) {
  sweep(profile, Effect::delay, "reader", [&](Cluster& cluster) {
    cluster.prepare({10, 20});
    cluster.write_evals(evals);
    cluster.keep_with_best(2);
    cluster.start(1, [&](const Job& job) {
      job.env.tasks.sleep(1ms);
      change(job);
    });
    cluster.world.start_process("reader", 1, [&](const Env& env) {
      CheckpointManager manager(env, cluster.options);
      read(manager);
    });
    EXPECT_EQ(cluster.finish().problems(), "");
  });
}

TEST_P(ChangingDirectory, OldCheckpointsAreNotRankedByNewResults) {
  read_during(
      GetParam(), "",
      [](const Job& job) {
        job.save(30);
        job.manager.append_eval_result(30, {{"auc", 0.9}});
        job.manager.append_eval_result(10, {{"auc", 0.1}});
      },
      [](CheckpointManager& manager) {
        EXPECT_THAT(manager.best_checkpoint().value().step, AnyOf(20, 30));
      });
}

TEST_P(ChangingDirectory, AResultThatIsVoidedDuringTheLookDoesNotWin) {
  read_during(
      GetParam(), format_eval_line(10, {{"auc", 0.6}}) + format_eval_line(20, {{"auc", 0.9}}),
      [](const Job& job) {
        job.save(10, 'b');
        job.manager.append_eval_result(20, {{"auc", 0.1}});
      },
      [](CheckpointManager& manager) { EXPECT_EQ(manager.best_checkpoint().value().step, 20); });
}

TEST_P(ChangingDirectory, AStepThatIsSavedAgainIsNeverMissing) {
  read_during(
      GetParam(), "", [](const Job& job) { job.save(20, 'b'); },
      [](CheckpointManager& manager) {
        EXPECT_EQ(manager.restore({}, {.step = 20}).value().step, 20);
        EXPECT_EQ(manager.restore({}, {.path = "runs/a/model.ckpt-20"}).value().step, 20);
      });
}

}  // namespace
}  // namespace derail::testing
