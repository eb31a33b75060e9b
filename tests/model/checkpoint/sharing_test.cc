// Failing at every call, and sharing a model directory with other processes and threads.

#include <gmock/gmock.h>

#include <algorithm>
#include <atomic>
#include <filesystem>
#include <thread>

#include "model/backends/local.h"
#include "model/backends/posix.h"
#include "tests/model/checkpoint/cluster.h"
#include "tests/support/scratch.h"

namespace derail::testing {
namespace {

using namespace std::chrono_literals;
using sim::Effect;
using ::testing::AnyOf;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

/// Restores, saves a new step and an old one again, and prunes. Whatever strikes, the last save
/// that returned or a later one must restore, and the next job must leave no debris.
void train_and_recover(Cluster& cluster) {
  const std::vector<std::string> history = {"20a", "30a", "20b"};
  cluster.prepare({10, 20});
  cluster.keep(2);
  cluster.allows_fences = true;
  std::ptrdiff_t acknowledged = 0;
  cluster.try_run(2, [&](const Job& job) {
    EXPECT_EQ(job.restore(), "20a");
    job.save(30);
    acknowledged = std::max<std::ptrdiff_t>(acknowledged, 1);
    job.save(20, 'b');
    acknowledged = 2;
  });
  cluster.world.faults().stop();
  EXPECT_THAT(std::vector(history.begin() + acknowledged, history.end()),
              ::testing::Contains(cluster.restored()));
  cluster.run([](const Job& job) {
    job.env.tasks.sleep(1h);  // What lands late has landed.
    job.save_each({40, 50});
  });
  EXPECT_EQ(cluster.steps(), (Steps{40, 50}));
  EXPECT_THAT(cluster.debris(), IsEmpty());
}

TEST_ON_EVERY_STORAGE(AtEveryCall);

TEST_P(AtEveryCall, APowerLossLosesNothing) {
  EXPECT_GT(sweep(GetParam(), Effect::power_loss, "rank 0", train_and_recover), 20);
}

TEST_P(AtEveryCall, AnErrorLosesNothing) {
  EXPECT_GT(sweep(GetParam(), Effect::error, "rank 0", train_and_recover), 20);
  EXPECT_GT(sweep(GetParam(), Effect::error, "rank 1", train_and_recover), 4);
}

TEST_P(AtEveryCall, AFailedFirstSaveLeavesTheSecondDurable) {
  sweep(GetParam(), Effect::error, "rank 0", [](Cluster& cluster) {
    cluster.run([&](const Job& job) {
      error_of([&] { job.save(10); });
      cluster.world.faults().stop();
      job.save(20);
    });
    EXPECT_EQ(cluster.world.disk().after_power_loss()->list("runs/a/model.ckpt-20").size(), 2);
  });
}

TEST_P(AtEveryCall, APowerLossAfterSavingAgainLeaksNoFolder) {
  for (std::uint64_t seed = 1; seed <= 40; ++seed) {
    Cluster cluster(GetParam(), {}, seed);
    cluster.prepare({10, 10});
    cluster.world.disk().lose_power();
    cluster.prune();
    EXPECT_THAT(cluster.debris(), IsEmpty()) << seed;
  }
}

TEST_ON_EVERY_STORAGE(TwoJobs);

TEST_P(TwoJobs, NeverLoseTheLastCheckpoint) {
  for (std::uint64_t seed = 1; seed <= 60 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    const sim::Fault stall{.effect = Effect::delay, .task = "rank 0", .nth = Step(seed * 3)};
    Cluster cluster(GetParam(), {stall}, seed);
    cluster.prepare({10});
    cluster.keep(1);
    const auto train = [](const Job& job, char version) {
      for (const Step step : {20, 10, 20, 30}) {
        EXPECT_THAT(error_of([&] { job.save(step, version); }),
                    AnyOf("(no error)", HasSubstr("nother job")));
        EXPECT_TRUE(job.manager.latest_checkpoint());
      }
    };
    cluster.start(1, [&](const Job& job) { train(job, 'b'); });
    cluster.world.start_process("other", 1, [&](const Env& env) {
      CheckpointManager manager(env, cluster.options);
      train({manager, env}, 'c');
    });
    EXPECT_EQ(cluster.finish().problems(), "");
    EXPECT_NE(cluster.restored(), "nothing");
  }
}

TEST_P(TwoJobs, AStalledPassSparesAStepThatWasSavedAgain) {
  sweep(GetParam(), Effect::delay, "pruning tool", [](Cluster& cluster) {
    cluster.prepare({10, 20});
    cluster.keep(1);
    cluster.world.start_process("pruning tool", 1, [&](const Env& env) {
      prune_directory(env, "runs/a", cluster.options.retention, PruneMode::remove);
    });
    cluster.run([](const Job& job) {
      job.env.tasks.sleep(1ms);
      job.save(10, 'b');
    });
    EXPECT_EQ(cluster.restored(), "10b");
  });
}

TEST_P(TwoJobs, AnOvertakenSaveIsFencedOffAndFails) {
  Cluster cluster(GetParam());
  cluster.world.start_process("other", 1, [&](const Env& env) {
    env.tasks.sleep(1min);
    CheckpointManager(env, cluster.options).save(20, files_of(env, 20));
  });
  cluster.run([](const Job& job) {
    const auto stalling = [&](CheckpointWriter& writer) {
      files_of(job.env, 10)(writer);
      job.env.tasks.sleep(1h);
    };
    EXPECT_THAT(error_of([&] { job.manager.save(10, stalling); }), HasSubstr("nother job"));
  });
  EXPECT_EQ(cluster.steps(), (Steps{20}));
  EXPECT_EQ(cluster.debris().size(), GetParam() == sim::Profile::object ? 1 : 0);
  cluster.allows_fences = true;
  EXPECT_THAT(cluster.debris(), IsEmpty());
}

TEST_P(TwoJobs, AReaderElsewhereGetsTheWholeCheckpointOrGone) {
  std::set<std::string> outcomes;
  sweep(GetParam(), Effect::delay, "reader", [&](Cluster& cluster) {
    cluster.prepare({10});
    cluster.keep(1);
    cluster.world.start_process("reader", 1, [&](const Env& env) {
      try {
        outcomes.insert(read_version(*open_checkpoint(env, "runs/a/model.ckpt-10")));
      } catch (const CheckpointGone&) {
        outcomes.insert("gone");
      }
      CheckpointManager manager(env, cluster.options);
      EXPECT_THAT((Job{manager, env}.restore()), AnyOf("10a", "20a"));
    });
    cluster.run([](const Job& job) {
      job.env.tasks.sleep(1ms);
      job.save(20);
    });
  });
  EXPECT_THAT(outcomes, ::testing::ElementsAre("10a", "gone"));
}

TEST(RealThreads, SavePrunePinAndCloseTogether) {
  const Scratch scratch;
  const Env env{no_peers(), thread_tasks(), stderr_log(), open_posix_storage};
  CheckpointManager manager(
      env, {.model_dir = scratch.path(),
            .retention = {.keep_checkpoint_max = 2, .exporter_type = ExporterType::best}});
  constexpr Step kLast = 24;
  manager.save(0, files_of(env, 0));
  manager.append_eval_result(0, {{"auc", 1}});
  std::atomic<bool> done = false;
  std::thread evaluator([&] {
    while (!done) {
      const Step step = manager.latest_checkpoint()->step;
      const auto pin = step > 0 ? manager.pin(step) : nullptr;
      if (!pin) continue;
      manager.prune();
      manager.wait_for_prune();
      EXPECT_EQ(read_version(*open_checkpoint(env, pin->checkpoint().path)),
                std::to_string(step) + "a");
      manager.append_eval_result(step, {{"auc", 0.5}});
    }
  });
  for (Step step = 1; step <= kLast; ++step) {
    if (step % 2 == 0) {
      manager.save_async(step, files_of(env, step));
    } else {
      manager.save(step, files_of(env, step));
    }
  }
  done = true;
  evaluator.join();
  EXPECT_EQ(manager.close()->error, "");
  std::set<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(scratch.path())) {
    names.insert(entry.path().filename());
  }
  EXPECT_THAT(names, ::testing::ElementsAre(".derail-generation", "model.ckpt-0", "model.ckpt-23",
                                            "model.ckpt-24", "train_eval_result_v2.txt"));
}

}  // namespace
}  // namespace derail::testing
