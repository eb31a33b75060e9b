#include "model/checkpoint/manager.h"

#include <fmt/format.h>
#include <gmock/gmock.h>

#include "tests/model/checkpoint/cluster.h"

namespace derail::testing {
namespace {

using namespace std::chrono_literals;
using sim::Effect;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

const Steps kFour = {0, 10, 20, 30};

TEST_ON_EVERY_STORAGE(AsTzrec);

TEST_P(AsTzrec, KeepsTheMostRecent) {
  for (const auto& [count, expected] :
       std::vector<std::pair<int, Steps>>{{0, kFour}, {10, kFour}, {2, {20, 30}}}) {
    Cluster cluster(GetParam());
    cluster.prepare(kFour);
    cluster.keep(count);
    EXPECT_EQ(cluster.prune().error, "");
    EXPECT_EQ(cluster.steps(), expected);
    EXPECT_THAT(cluster.debris(), IsEmpty());
  }
}

TEST_P(AsTzrec, PrunesWhenAskedTwiceAndOnlyTheDestructorRuns) {
  Cluster cluster(GetParam());
  cluster.prepare(kFour);
  cluster.keep(2);
  cluster.run([](const Job& job) {
    job.manager.prune();
    job.manager.prune();
  });
  EXPECT_EQ(cluster.steps(), (Steps{20, 30}));
}

TEST_P(AsTzrec, RankOnePrunesNothing) {
  Cluster cluster(GetParam());
  cluster.prepare(kFour);
  cluster.keep(2);
  cluster.run(
      [](const Job& job) {
        if (job.env.peers.rank() == 1) job.manager.prune();
        EXPECT_FALSE(job.manager.close());
      },
      2);
  EXPECT_EQ(cluster.steps(), kFour);
}

TEST_P(AsTzrec, KeepsTheBestToo) {
  Cluster cluster(GetParam());
  cluster.write_evals(format_eval_line(0, {{"auc", 0.5}}) + format_eval_line(10, {{"auc", 0.99}}) +
                      format_eval_line(20, {{"auc", 0.6}}) + format_eval_line(30, {{"auc", 0.7}}));
  cluster.prepare(kFour);
  cluster.keep_with_best(2);
  cluster.prune();
  EXPECT_EQ(cluster.steps(), (Steps{10, 20, 30}));
  cluster.run([](const Job& job) {
    EXPECT_EQ(job.manager.best_checkpoint()->path, "runs/a/model.ckpt-10");
    EXPECT_EQ(job.manager.latest_checkpoint()->path, "runs/a/model.ckpt-30");
  });
}

TEST_P(AsTzrec, MergesDataloaderStatesByTheMaximum) {
  const std::vector<DataloaderState> states = {{{"a", 100}, {"b", 200}}, {{"a", 150}, {"b", 180}}};
  Cluster(GetParam())
      .run(
          [&](const Job& job) {
            const CheckpointInfo saved = job.manager.save(1, {}, states[job.env.peers.rank()]);
            EXPECT_EQ(job.manager.restore_dataloader_state(saved),
                      (DataloaderState{{"a", 150}, {"b", 200}}));
          },
          2);
}

TEST_ON_EVERY_STORAGE(Manager);

TEST_P(Manager, AnEmptyDirectoryHasNothing) {
  Cluster(GetParam()).run([](const Job& job) {
    EXPECT_EQ(job.restore(), "nothing");
    EXPECT_FALSE(job.manager.latest_checkpoint());
    EXPECT_FALSE(job.manager.best_checkpoint());
    EXPECT_FALSE(job.manager.pin(1));
    EXPECT_THROW(job.restore({.step = 1}), CheckpointGone);
    job.manager.prune();
    EXPECT_TRUE(job.manager.close()->ok());
    EXPECT_TRUE(job.manager.close()->ok());
    EXPECT_THROW(job.save(1), UsageError);
  });
}

TEST_P(Manager, AnyRankReadsAnyRangeOfAnyFile) {
  Cluster cluster(GetParam());
  const std::string bytes = "0123456789abcdefghijklmnopq";
  cluster.run([&](const Job& job) {
    job.manager.save(1, [&](CheckpointWriter& writer) {
      writer.write_file("empty", "");
      writer.stream_file("data", [&](const auto& append) {
        for (std::size_t at = 0; at < bytes.size(); at += 5) append(bytes.substr(at, 5));
      });
    });
  });
  const auto read = [&](CheckpointReader& reader) {
    EXPECT_EQ(reader.read_file("empty", 0), "");
    for (std::size_t offset = 0; offset <= bytes.size(); ++offset) {
      for (std::string part; offset + part.size() <= bytes.size(); part += '?') {
        reader.read("data", offset, part);
        EXPECT_EQ(part, bytes.substr(offset, part.size()));
      }
    }
    std::string two = "??";
    EXPECT_THROW(reader.read("data", bytes.size() - 1, two), CheckpointDamaged);
    EXPECT_THROW(reader.read("other", 0, two), UsageError);
  };
  cluster.run([&](const Job& job) { EXPECT_TRUE(job.manager.restore(read)); }, 2);
}

TEST_P(Manager, FineTunesFromOutside) {
  Cluster cluster(GetParam());
  cluster.prepare({10, 20});
  cluster.options.model_dir = "runs/b";
  cluster.run(
      [](const Job& job) {
        EXPECT_EQ(job.restore({.path = "runs/a"}), "20a");
        EXPECT_EQ(job.restore({.path = "runs/a/model.ckpt-10/"}), "10a");
        EXPECT_EQ(job.restore({.step = 10, .path = "runs/a"}), "10a");
        EXPECT_THAT(error_of<UsageError>([&] { job.restore({.path = "runs/c"}); }),
                    HasSubstr("runs/c: it is no checkpoint"));
        EXPECT_EQ(find_checkpoint(job.env, "runs/a")->step, 20);
        EXPECT_EQ(find_checkpoint(job.env, "runs/a/model.ckpt-10")->step, 10);
        EXPECT_EQ(job.restore(), "nothing");
      },
      2);
}

TEST_P(Manager, SavingAgainVoidsResultsAndFreesTheOldFiles) {
  Cluster cluster(GetParam());
  cluster.run([](const Job& job) {
    job.save_each({10, 20});
    job.manager.append_eval_result(10, {{"auc", 0.9}});
    job.manager.append_eval_result(20, {{"auc", 0.5}});
    EXPECT_EQ(job.manager.best_checkpoint()->step, 10);
    job.save(10, 'b');
    EXPECT_EQ(job.manager.best_checkpoint()->step, 20);
  });
  EXPECT_EQ(cluster.restored(), "10b");
  EXPECT_THAT(cluster.debris(), IsEmpty());
}

TEST_P(Manager, APinHoldsUntilItIsReleased) {
  Cluster cluster(GetParam());
  cluster.keep(1);
  cluster.run([](const Job& job) {
    job.save(10);
    auto pin = job.manager.pin(10);
    job.save(20);
    job.manager.wait_for_prune();
    EXPECT_THAT(error_of<UsageError>([&] { job.save(10, 'b'); }), HasSubstr("is pinned"));
    EXPECT_EQ(job.restore({.step = 10}), "10a");
    job.manager.wait_for_prune();
    pin.reset();
    EXPECT_THAT(job.manager.wait_for_prune()->removed, ElementsAre(10));
    EXPECT_FALSE(job.manager.pin(10));
  });
}

TEST_P(Manager, AFailureOnOneRankIsEveryRanks) {
  Cluster cluster(GetParam());
  cluster.keep(1);
  cluster.run(
      [](const Job& job) {
        const int rank = job.env.peers.rank();
        const auto failure = [&](Step step, const CheckpointManager::WriteFiles& write) {
          return error_of([&] { job.manager.save(step, write); });
        };
        job.save(10);
        EXPECT_EQ(failure(20,
                          [&](CheckpointWriter&) {
                            if (rank == 2) throw Error("out of memory");
                          }),
                  "saving step 20 failed on rank 2: out of memory");
        EXPECT_THAT(failure(20 + rank, {}),
                    HasSubstr("rank 0 is saving step 20, but rank 1 step 21"));
        EXPECT_THAT(failure(-1, {}), HasSubstr("negative"));
        EXPECT_THAT(failure(20, [](auto& writer) { writer.write_file("same", "x"); }),
                    HasSubstr("two ranks wrote same"));
        EXPECT_THAT(failure(20, [](auto& writer) { writer.write_file("../out", "x"); }),
                    HasSubstr("cannot name a checkpoint file"));
      },
      3);
  EXPECT_EQ(cluster.restored(), "10a");
  cluster.allows_fences = true;
  EXPECT_THAT(cluster.debris(), IsEmpty());
}

TEST_P(Manager, AllRanksFallBackWhenOneFindsDamage) {
  Cluster cluster(GetParam());
  cluster.run([](const Job& job) { job.save_each({10, 20}); }, 2);
  for (const std::string& path : cluster.paths("runs/a/model.ckpt-20")) {
    if (path.ends_with("rank-1"))
      cluster.plant(path.substr(7), "b" + cluster.bytes(path).substr(1));
  }
  const auto job_main = [](const Job& job) {
    const auto read_own = [&](CheckpointReader& reader) {
      reader.read_file(fmt::format("rank-{}", job.env.peers.rank()), 100);
    };
    EXPECT_EQ(job.manager.restore(read_own)->step, 10);
    EXPECT_THROW(job.manager.restore(read_own, {.step = 20}), CheckpointDamaged);
    const auto other_model = [](CheckpointReader&) { throw UsageError("another model"); };
    EXPECT_THROW(job.manager.restore(other_model), UsageError);
  };
  cluster.run(job_main, 2);
  EXPECT_THAT(cluster.log(), AllOf(HasSubstr("rank-1: bytes 0 to 7 do not match their checksum"),
                                   HasSubstr("Falling back")));
}

TEST_P(Manager, AnAsynchronousSaveCommitsWithNoFurtherCall) {
  Cluster cluster(GetParam());
  cluster.keep(1);
  cluster.run(
      [](const Job& job) {
        job.save(10);
        const Duration start = job.env.tasks.now();
        job.manager.save_async(20, [&](CheckpointWriter& writer) {
          job.env.tasks.sleep(1min);
          files_of(job.env, 20)(writer);
        });
        EXPECT_LT(job.env.tasks.now() - start, 1min);
        job.env.tasks.sleep(5min);
        if (job.env.peers.rank() == 0) {
          EXPECT_EQ(job.manager.latest_checkpoint()->step, 20);
          EXPECT_FALSE(job.manager.pin(10));
        }
        EXPECT_EQ(job.manager.wait_for_save()->step, 20);
        EXPECT_FALSE(job.manager.wait_for_save());
      },
      3);
  EXPECT_EQ(cluster.restored(), "20a");
}

TEST_P(Manager, AnAsynchronousSaveReportsItsErrorAtTheNextCall) {
  Cluster cluster(GetParam());
  cluster.run(
      [](const Job& job) {
        const auto failing = [&](CheckpointWriter&) {
          if (job.env.peers.rank() == 1) throw Error("no room");
        };
        job.manager.save_async(10, failing);
        EXPECT_EQ(error_of([&] { job.save(20); }), "saving step 10 failed on rank 1: no room");
        job.save(20);
        job.manager.save_async(30, failing);
        EXPECT_THAT(error_of([&] { job.manager.close(); }), HasSubstr("step 30 failed"));
      },
      2);
  EXPECT_EQ(cluster.steps(), (Steps{20}));
  cluster.allows_fences = true;
  EXPECT_THAT(cluster.debris(), IsEmpty());
}

TEST_P(Manager, TheDestructorLetsAnAsynchronousSaveCommit) {
  Cluster cluster(GetParam());
  cluster.run([](const Job& job) { job.manager.save_async(10, files_of(job.env, 10)); }, 2);
  EXPECT_EQ(cluster.restored(), "10a");
}

TEST_P(Manager, RequestsCoalesceAndNeverWait) {
  Cluster cluster(GetParam(), {{.effect = Effect::delay, .task = "pruner", .times = 1000}});
  int passes = 0;
  cluster.options.on_pass_begin = [&] { ++passes; };
  cluster.run([&](const Job& job) {
    job.manager.prune();
    job.env.tasks.sleep(1ms);
    const Duration start = job.env.tasks.now();
    for (int count = 0; count < 100; ++count) job.manager.prune();
    EXPECT_EQ(job.env.tasks.now(), start);
    job.manager.wait_for_prune();
    EXPECT_EQ(passes, 2);
  });
}

TEST_P(Manager, ALiveTearOrAMissingMetricStopsThePassAndSaysWhy) {
  Cluster cluster(GetParam());
  cluster.prepare(kFour);
  cluster.keep_with_best(1);
  cluster.write_evals("{\"global_step\": 0, \"au");
  EXPECT_THAT(cluster.prune().error, HasSubstr("last line is torn"));
  cluster.write_evals(format_eval_line(0, {{"loss", 1}, {"recall", 2}}));
  EXPECT_THAT(cluster.prune().error, HasSubstr("loss, recall"));
  EXPECT_THAT(cluster.log(), HasSubstr("pruning runs/a stopped"));
  EXPECT_EQ(cluster.steps(), kFour);
}

TEST_P(Manager, TheBestLossNeedsItsDirection) {
  Cluster cluster(GetParam());
  cluster.prepare(kFour);
  cluster.keep_with_best(1);
  cluster.write_evals(format_eval_line(0, {{"loss", 1}}) + format_eval_line(10, {{"loss", 2}}));
  EXPECT_THAT(cluster.prune().error, HasSubstr("Set metric_larger_is_better"));
  EXPECT_EQ(cluster.steps(), kFour);
  cluster.run([](const Job& job) { EXPECT_THROW(job.manager.best_checkpoint(), UsageError); });

  RetentionPolicy& policy = cluster.options.retention;
  policy.best_exporter_metric = "loss";
  EXPECT_THROW(policy.validate(), UsageError);
  policy.metric_larger_is_better = true;
  cluster.run([](const Job& job) { EXPECT_EQ(job.manager.best_checkpoint()->step, 10); });
  policy.metric_larger_is_better = false;
  EXPECT_EQ(cluster.prune().error, "");
  EXPECT_EQ(cluster.steps(), (Steps{0, 30}));
}

TEST_P(Manager, APassFromOutsideOnlyReportsLeftovers) {
  Cluster cluster(GetParam(), {{.effect = Effect::kill, .task = "rank 0", .path = "dataloader"}});
  cluster.prepare({10, 20});
  cluster.try_run(1, [](const Job& job) { job.save(30); });
  const std::vector<std::string> debris = cluster.debris();
  ASSERT_THAT(debris, ::testing::Not(IsEmpty()));
  for (const PruneMode mode : {PruneMode::dry_run, PruneMode::remove}) {
    EXPECT_EQ(cluster.steps(), (Steps{10, 20}));
    cluster.aside([&](const Job& job) {
      const PruneReport report =
          prune_directory(job.env, "runs/a", {.keep_checkpoint_max = 1}, mode);
      EXPECT_THAT(report.removed, ElementsAre(10));
      EXPECT_EQ(report.survey.entries.back().state, EntryState::leftover);
    });
  }
  EXPECT_EQ(cluster.steps(), (Steps{20}));
  EXPECT_EQ(cluster.debris(), debris);
}

TEST_P(Manager, HelpersShareABigDelete) {
  Cluster cluster(GetParam());
  Steps steps;
  for (Step step = 1; step <= 40; ++step) steps.push_back(step);
  cluster.prepare(steps);
  cluster.keep(2);
  cluster.options.retention.keep_every_steps = 1;
  EXPECT_THAT(cluster.prune().removed, IsEmpty());
  cluster.options.retention.keep_every_steps = 15;
  EXPECT_EQ(cluster.prune().error, "");
  EXPECT_EQ(cluster.steps(), (Steps{15, 30, 39, 40}));
  EXPECT_THAT(cluster.debris(), IsEmpty());
}

TEST(Retries, AreBoundedAndBackOff) {
  Cluster cluster(sim::Profile::object,
                  {{.effect = Effect::slow_down, .task = "rank 0", .times = 99}});
  cluster.options.retry = {.attempts = 5, .first_pause = 1s, .longest_pause = 5s};
  cluster.run([](const Job& job) {
    const Duration start = job.env.tasks.now();
    EXPECT_THAT(error_of([&] { job.manager.latest_checkpoint(); }), HasSubstr("busy"));
    EXPECT_EQ((job.env.tasks.now() - start) / 1s, 1 + 2 + 4 + 5);
  });
}

TEST(Pins, HoldAfterAFailedPassUnlessItHadGivenNotice) {
  for (const std::string key : {"pruning-", "manifest-"}) {
    Cluster cluster(
        sim::Profile::object,
        {{.effect = Effect::timeout, .task = "rank 0", .call = "put", .path = key, .times = 99}});
    cluster.prepare({10, 20});
    cluster.keep(1);
    cluster.run([](const Job& job) { job.manager.prune(); });
    cluster.aside([&](const Job& job) {
      EXPECT_EQ(job.manager.pin(10) != nullptr, key == "pruning-");
      EXPECT_EQ(job.restore({.step = 10}), "10a");
    });
  }
}

TEST(Pins, DoNotFollowASymlink) {
  Cluster cluster(sim::Profile::posix);
  cluster.prepare({10});
  cluster.world.disk().plant_symlink("runs/b/model.ckpt-10", "/runs/a/model.ckpt-10");
  cluster.options.model_dir = "runs/b";
  cluster.run([](const Job& job) { EXPECT_FALSE(job.manager.pin(10)); });
}

TEST(StuckStep, DoesNotKeepTheOthers) {
  for (const char* stuck : {"model.ckpt-0/manifest", "model.ckpt-0/save"}) {
    Cluster cluster(
        sim::Profile::posix,
        {{.effect = Effect::eio, .task = "rank 0", .call = "rename", .path = stuck, .times = 99}});
    cluster.prepare(kFour);
    cluster.keep(1);
    EXPECT_THAT(cluster.prune().error, HasSubstr(stuck));
    EXPECT_THAT(cluster.debris(), ::testing::Each(HasSubstr("-0")));
    EXPECT_THAT(cluster.paths(), ::testing::Not(::testing::Contains(HasSubstr("-trash-"))));
    EXPECT_THAT(cluster.steps(), ::testing::IsSubsetOf({0, 30}));
  }
}

TEST(FullDisk, DoesNotStopAPass) {
  Cluster cluster(sim::Profile::posix,
                  {{.effect = Effect::enospc, .task = "rank 0", .call = "mkdir", .times = 99}});
  cluster.prepare(kFour);
  cluster.keep(1);
  EXPECT_EQ(cluster.prune().error, "");
  EXPECT_EQ(cluster.steps(), (Steps{30}));
  EXPECT_THAT(cluster.debris(), IsEmpty());
}

}  // namespace
}  // namespace derail::testing
