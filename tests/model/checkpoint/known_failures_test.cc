// One test for each way in which real software has lost checkpoints.

#include <fmt/format.h>
#include <gmock/gmock.h>

#include <cmath>
#include <set>

#include "model/env/files.h"
#include "tests/model/checkpoint/cluster.h"

namespace derail::testing {
namespace {

using namespace std::chrono_literals;
using sim::ChangeKind;
using sim::Effect;
using sim::Profile;
using ::testing::AnyOf;
using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

std::string auc(Step step, double value) { return format_eval_line(step, {{"auc", value}}); }

void expect_no_damage(Cluster& cluster) {
  for (const SurveyEntry& entry : cluster.survey().entries) {
    EXPECT_THAT(entry.state, AnyOf(EntryState::complete, EntryState::leftover)) << entry.problem;
  }
}

Steps kept_of(Profile profile, const Steps& steps, const std::string& evals) {
  Cluster cluster(profile);
  cluster.prepare(steps);
  cluster.write_evals(evals);
  cluster.keep_with_best(1);
  EXPECT_EQ(cluster.prune().error, "");
  return cluster.steps();
}

/// Holds up the first pass at its `nth` storage call.
sim::Fault stall_pruner(int nth) {
  return {.effect = Effect::delay, .task = "rank 0", .call = "storage", .nth = nth};
}

TEST_ON_EVERY_STORAGE(KnownFailure);

TEST_P(KnownFailure, APartialCheckpointIsNeverLatest) {
  const int calls = sweep(GetParam(), Effect::kill, "rank 0", [](Cluster& cluster) {
    cluster.prepare({10});
    cluster.try_run(2, [](const Job& job) { job.save(20); });
    expect_no_damage(cluster);
    EXPECT_THAT(cluster.restored(), AnyOf("10a", "20a"));
  });
  EXPECT_GT(calls, 8);
}

TEST_P(KnownFailure, APartialCheckpointDoesNotCountTowardN) {
  Cluster cluster(GetParam());
  cluster.keep(1);
  cluster.run([](const Job& job) {
    job.save(10);
    EXPECT_THROW(job.manager.save(20,
                                  [&](CheckpointWriter& writer) {
                                    files_of(job.env, 20)(writer);
                                    job.manager.prune();
                                    EXPECT_TRUE(job.manager.wait_for_prune()->ok());
                                    throw Error("the save dies here");
                                  }),
                 Error);
  });
  EXPECT_EQ(cluster.restored(), "10a");
}

TEST_P(KnownFailure, ARemnantOfADeleteNeverBecomesBest) {
  const int calls = sweep(GetParam(), Effect::power_loss, "rank 0", [](Cluster& cluster) {
    cluster.prepare({10, 20});
    cluster.keep(1);
    cluster.try_run(1, [](const Job& job) { job.manager.prune(); });
    expect_no_damage(cluster);
    cluster.write_evals(auc(10, 0.9) + auc(20, 0.1));
    cluster.aside([](const Job& job) {
      EXPECT_THAT(job.restore({.step = job.manager.best_checkpoint()->step}), AnyOf("10a", "20a"));
    });
  });
  EXPECT_GT(calls, 4);
}

TEST_P(KnownFailure, ANanDoesNotHideTheBest) {
  EXPECT_EQ(kept_of(GetParam(), {10, 20, 30, 40}, auc(10, 0.5) + auc(20, NAN) + auc(30, 0.9)),
            (Steps{30, 40}));
}

TEST_P(KnownFailure, ATornOrBlankLineDoesNotStopPruningForGood) {
  const std::string torn = auc(10, 0.9) + "\n{\"global_step\": 20, \"a";
  EXPECT_EQ(kept_of(GetParam(), {10, 20, 30}, torn + auc(30, 0.1)), (Steps{10, 30}));

  Cluster cluster(GetParam());
  cluster.prepare({10, 20, 30});
  cluster.write_evals(torn);
  cluster.keep_with_best(1);
  cluster.run([](const Job& job) { job.save(40); });
  EXPECT_EQ(cluster.steps(), (Steps{10, 40}));
  EXPECT_THAT(cluster.log(), HasSubstr("torn in line 3"));
}

TEST_P(KnownFailure, ABestStepThatWasPrunedDoesNotStopPruning) {
  EXPECT_EQ(kept_of(GetParam(), {20, 30, 40}, auc(10, 0.9) + auc(20, 0.5) + auc(30, 0.1)),
            (Steps{20, 40}));
}

TEST_P(KnownFailure, TheOnlyMetricNeedsNoName) {
  EXPECT_EQ(kept_of(GetParam(), {10, 20, 30}, format_eval_line(10, {{"recall", 0.9}})),
            (Steps{10, 30}));
}

TEST_P(KnownFailure, SavesAfterAResumeFromAnOlderStepAreTheRecentOnes) {
  Cluster cluster(GetParam());
  cluster.prepare({100, 200});
  cluster.keep(2);
  cluster.run([](const Job& job) { job.save_each({60, 70}); });
  EXPECT_EQ(cluster.steps(), (Steps{60, 70}));
  EXPECT_EQ(cluster.restored(), "70a");
}

TEST_P(KnownFailure, LookalikeNamesAreNeitherDeletedNorLatest) {
  Cluster cluster(GetParam());
  cluster.prepare({10});
  const std::string original = cluster.path("model.ckpt-10");
  for (const std::string& path : cluster.paths(original)) {
    for (const std::string name :
         {"model.ckpt-best", "model.ckpt-10-20260101", "model.ckpt-010", "old/model.ckpt-10"}) {
      cluster.plant(name + path.substr(original.size()), cluster.bytes(path));
    }
  }
  cluster.plant("model.ckpt-5/model/.metadata", "another tool's");
  cluster.plant("model.ckpt-6", "a file");
  cluster.world.disk().plant_symlink(cluster.path("model.ckpt-7"), "model.ckpt-best");
  const std::vector<std::string> others = cluster.debris();
  EXPECT_EQ(cluster.restored(), "10a");
  cluster.keep(1);
  cluster.run([](const Job& job) { job.save_each({20, 30}); });
  EXPECT_EQ(cluster.steps(), (Steps{30}));
  EXPECT_EQ(cluster.debris(), others);
}

TEST_P(KnownFailure, ModelDirIsNotAPattern) {
  Cluster cluster(GetParam());
  cluster.options.model_dir = "run1";
  cluster.prepare({1, 2, 3});
  const std::vector<std::string> sibling = cluster.paths();
  cluster.options.model_dir = "run[1]";
  cluster.keep(1);
  cluster.run([](const Job& job) { job.save_each({10, 20}); });
  EXPECT_EQ(cluster.steps(), (Steps{20}));
  EXPECT_EQ(cluster.paths("run1"), sibling);
}

TEST_P(KnownFailure, APinDuringAPassHoldsOrSaysGone) {
  std::set<bool> outcomes;
  sweep(GetParam(), Effect::delay, "rank 0", [&](Cluster& cluster) {
    cluster.prepare({10, 20});
    cluster.keep(1);
    cluster.run([&](const Job& job) {
      job.manager.prune();
      job.env.tasks.sleep(1ms);
      const auto pin = job.manager.pin(10);
      job.manager.wait_for_prune();
      outcomes.insert(pin != nullptr);
      EXPECT_EQ(survey_directory(job.env, "runs/a").complete().size(), pin ? 2 : 1);
      cluster.world.faults().stop();
    });
  });
  EXPECT_THAT(outcomes, ElementsAre(false, true));
}

TEST_P(KnownFailure, NoFileIsWrittenTwice) {
  Cluster cluster(GetParam());
  std::multiset<std::string> created;
  cluster.world.disk().on_call([&](const sim::StorageCall& call) {
    const bool opens_to_write =
        call.name == "create" || call.name == "append" || call.name == "put";
    if (opens_to_write && !call.path.ends_with("/.derail-generation")) created.emplace(call.path);
  });
  cluster.run(
      [](const Job& job) {
        job.save_each({10, 20});
        job.save(10, 'b');
      },
      2);
  EXPECT_GE(created.size(), 3 * 4);
  for (const std::string& path : created) {
    if (GetParam() == Profile::object) {
      EXPECT_THAT(path,
                  AnyOf(HasSubstr("/save-"), HasSubstr("/manifest-"), HasSubstr("/pruning-")));
    } else {
      EXPECT_THAT(path, HasSubstr(".derail-saving-"));
      EXPECT_EQ(created.count(path), 1) << path;
    }
  }
}

TEST_P(KnownFailure, APowerLossAfterASaveLosesNothing) {
  for (std::uint64_t seed = 1; seed <= 20; ++seed) {
    Cluster cluster(GetParam(), {}, seed);
    cluster.keep(1);
    cluster.try_run(2, [&](const Job& job) {
      job.save_each({10, 20});
      if (seed % 2 == 0) job.manager.wait_for_prune();
      if (job.env.peers.rank() == 0) cluster.world.scheduler().lose_power();
    });
    EXPECT_EQ(cluster.restored(), "20a");
  }
}

TEST_P(KnownFailure, SavingOverACheckpointLeavesTheOldOrTheNew) {
  std::set<std::string> outcomes;
  sweep(GetParam(), Effect::power_loss, "rank 0", [&](Cluster& cluster) {
    cluster.prepare({10});
    bool returned = false;
    cluster.try_run(2, [&](const Job& job) {
      job.save(10, 'b');
      returned = true;
    });
    const std::string restored = cluster.restored();
    EXPECT_TRUE(restored == "10b" || !returned);
    outcomes.insert(restored);
  });
  EXPECT_THAT(outcomes, ElementsAre("10a", "10b"));
}

TEST_P(KnownFailure, TheLastPassRunsWhenTrainingThrows) {
  Cluster cluster(GetParam(), {stall_pruner(1)});
  cluster.keep(1);
  cluster.try_run(1, [](const Job& job) {
    job.save_each({10, 20, 30});
    throw Error("training failed");
  });
  EXPECT_EQ(cluster.steps(), (Steps{30}));
}

TEST_P(KnownFailure, NoTwoTasksShareAStorageHandle) {
  for (std::uint64_t seed = 1; seed <= 5; ++seed) {
    Cluster cluster(GetParam(), {}, seed);
    cluster.world.disk().on_call([](const sim::StorageCall& call) { EXPECT_FALSE(call.overlaps); });
    cluster.keep(1);
    cluster.run([](const Job& job) {
      for (const Step step : {10, 20, 30}) {
        job.manager.save_async(step, files_of(job.env, step));
        job.manager.append_eval_result(step, {{"auc", 0.5}});
        job.manager.latest_checkpoint();
      }
    });
  }
}

TEST_P(KnownFailure, OrderIsNeitherByNameNorByTime) {
  // Each machine's clock is off by up to an hour.
  Cluster cluster(GetParam());
  int machine = 0;
  for (const Step step : {8, 9, 10, 100}) {
    cluster.aside([&](const Job& job) { job.save(step); }, ++machine);
  }
  cluster.keep(2);
  cluster.prune();
  EXPECT_EQ(cluster.steps(), (Steps{10, 100}));
}

TEST_P(KnownFailure, NothingIsCommittedWhileARankStillWrites) {
  Cluster cluster(GetParam());
  cluster.run(
      [](const Job& job) {
        job.manager.save(10, [&](CheckpointWriter& writer) {
          if (job.env.peers.rank() == 1) {
            job.env.tasks.sleep(10min);
            EXPECT_FALSE(job.manager.latest_checkpoint());
          }
          files_of(job.env, 10)(writer);
        });
      },
      2);
  EXPECT_EQ(cluster.restored(), "10a");
}

TEST_P(KnownFailure, OnlyRankZeroCommitsAndOnlyItsWorkerDeletes) {
  Cluster cluster(GetParam());
  std::set<std::string> deleters;
  std::set<std::string> committers;
  cluster.world.disk().on_change([&](const sim::Change& change) {
    if (change.kind == ChangeKind::remove) {
      deleters.insert(fmt::format("{}, {}", change.caller.process, change.caller.task));
    }
    if (change.kind == ChangeKind::rename || change.path.find("manifest") != std::string::npos) {
      committers.emplace(change.caller.process);
    }
  });
  cluster.keep(1);
  cluster.run([](const Job& job) { job.save_each({10, 20, 30}); }, 3);
  EXPECT_THAT(deleters, ElementsAre("rank 0, pruner"));
  EXPECT_THAT(committers, ElementsAre("rank 0"));
}

TEST_P(KnownFailure, TheOldIsNotDeletedBeforeTheNewIsSafe) {
  // The save may die with its commit visible but not durable. Another job prunes, and power fails.
  sweep(GetParam(), Effect::kill, "rank 0", [](Cluster& cluster) {
    cluster.prepare({10});
    cluster.keep(1);
    cluster.try_run(1, [](const Job& job) { job.save(20); });
    cluster.aside([](const Job& job) {
      prune_directory(job.env, "runs/a", {.keep_checkpoint_max = 1}, PruneMode::remove);
    });
    cluster.world.disk().lose_power();
    EXPECT_THAT(cluster.restored(), AnyOf("10a", "20a"));
  });
}

TEST(KnownFileFailure, AFailedFsyncIsNotBelievedOnRetry) {
  for (const std::string file : {"rank-0", "dataloader_state.json", "manifest-"}) {
    Cluster cluster(Profile::posix,
                    {{.effect = Effect::eio, .task = "rank 0", .call = "fsync", .path = file}});
    cluster.prepare({10});
    cluster.keep(1);
    cluster.run([&](const Job& job) {
      EXPECT_THAT(error_of([&] { job.save(20); }),
                  ::testing::AllOf(HasSubstr(file), HasSubstr(": input/output error")));
    });
    EXPECT_THAT(cluster.debris(), IsEmpty());
    cluster.world.disk().lose_power();
    EXPECT_EQ(cluster.restored(), "10a");
  }
}

TEST(KnownFileFailure, AResultThatIsWrittenAnewDoesNotReplaceALaterOne) {
  // The pass has read the first result by its second look at the best checkpoint.
  Cluster cluster(sim::Profile::posix,
                  {{.effect = Effect::eio, .task = "rank 0", .call = "fsync", .path = "train_eval"},
                   {.effect = Effect::delay,
                    .task = "pruner of rank 0",
                    .call = "list",
                    .path = "ckpt-20",
                    .nth = 2}});
  cluster.prepare({10, 20});
  cluster.keep_with_best(1);
  cluster.run([](const Job& job) {
    EXPECT_THROW(job.manager.append_eval_result(20, {{"auc", 0.5}}), StorageError);
    job.env.tasks.sleep(std::chrono::milliseconds(100));
    job.manager.append_eval_result(20, {{"auc", 0.75}});
  });
  const std::string evals = cluster.bytes(cluster.path(std::string(kEvalFileName)));
  EXPECT_EQ(parse_eval_log(evals, "").results.back().value, 0.75) << evals;
}

TEST(KnownFileFailure, EvalLinesAreWrittenAnewAfterAFailedFsync) {
  int pruned = 0;
  for (std::uint64_t seed = 1; seed <= 8; ++seed) {
    Cluster cluster(Profile::posix,
                    {{.effect = Effect::eio, .task = "rank 0", .call = "fsync", .path = "eval"}},
                    seed);
    cluster.prepare({10, 20, 30});
    cluster.keep_with_best(1);
    cluster.run([](const Job& job) {
      EXPECT_THROW(job.manager.append_eval_result(10, {{"auc", 0.9}}), StorageError);
    });
    if (cluster.steps() != Steps{10, 30}) continue;
    ++pruned;
    cluster.world.disk().lose_power();
    cluster.aside([](const Job& job) { EXPECT_EQ(job.manager.best_checkpoint()->step, 10); });
  }
  EXPECT_GT(pruned, 0);
}

TEST_P(KnownFailure, ARequestDuringAPassIsNotLost) {
  Cluster cluster(GetParam());
  cluster.keep(1);
  sim::Scheduler& scheduler = cluster.world.scheduler();
  cluster.options.on_pass_end = [&](const PruneReport&) { scheduler.sleep(1h); };
  cluster.run([](const Job& job) {
    job.save(10);
    job.env.tasks.sleep(1min);
    job.save(20);
    EXPECT_THAT(job.manager.wait_for_prune()->removed, Contains(10));
  });
}

}  // namespace
}  // namespace derail::testing
