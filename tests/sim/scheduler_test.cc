#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <mutex>
#include <set>

#include "model/env/files.h"
#include "sim/storage/disk.h"
#include "sim/story.h"
#include "sim/strategy/exhaustive.h"
#include "sim/strategy/strategies.h"
#include "sim/world.h"

namespace derail::sim {
namespace {

using namespace std::chrono_literals;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

TEST(Fibers, EachKeepsTheExceptionThatItIsHandling) {
  for (std::uint64_t seed = 0; seed < 20; ++seed) {
    World world(seed);
    world.scheduler().use_fibers();
    world.start_ranks(3, [&](const Env& env) {
      try {
        throw Error(std::to_string(env.peers.rank()));
      } catch (const Error&) {
        env.tasks.sleep(1s);
        throw;
      }
    });
    EXPECT_EQ(world.run().problems(), "rank 0 threw: 0\nrank 1 threw: 1\nrank 2 threw: 2");
  }
}

/// The order in which the ranks take their turns, as "0110".
std::string interleave(World& world, int ranks = 2, int turns = 2) {
  std::string order;
  world.start_ranks(ranks, [&](const Env& env) {
    for (int turn = 0; turn < turns; ++turn) {
      if (turn > 0) world.yield();
      order += std::to_string(env.peers.rank());
    }
  });
  EXPECT_TRUE(world.run().all_returned());
  return order;
}

TEST(Scheduler, SameSeedGivesSameOrderAndOtherSeedsOthers) {
  std::set<std::string> orders;
  for (int seed = 0; seed < 20; ++seed) {
    World first(seed);
    World second(seed);
    EXPECT_EQ(*orders.insert(interleave(first, 3, 8)).first, interleave(second, 3, 8));
  }
  EXPECT_GT(orders.size(), 10);
}

TEST(Scheduler, RecordingReplaysUnderEveryStrategy) {
  for (int seed = 0; seed < 20; ++seed) {
    World original(seed % 2 == 0 ? random_strategy(seed) : pct_strategy(seed));
    const std::string order = interleave(original, 3, 20);
    World again(replay_strategy(original.choices().recording()));
    EXPECT_EQ(interleave(again, 3, 20), order);
    EXPECT_EQ(again.choices().recording().questions, original.choices().recording().questions);
  }
}

std::multiset<std::string> all_orders(int bound) {
  std::multiset<std::string> orders;
  ExhaustiveWalk walk(bound);
  do {
    World world(walk.strategy());
    orders.insert(interleave(world));
  } while (walk.advance());
  return orders;
}

TEST(Exhaustive, VisitsEachScheduleWithinTheBoundOnce) {
  EXPECT_THAT(all_orders(0), ElementsAre("0011", "1100"));
  EXPECT_THAT(all_orders(1), ElementsAre("0011", "0110", "1001", "1100"));
  EXPECT_THAT(all_orders(2), ElementsAre("0011", "0101", "0110", "1001", "1010", "1100"));
}

TEST(Scheduler, TimeIsVirtual) {
  World world(1);
  std::vector<int> woke;
  world.start_ranks(2, [&](const Env& env) {
    env.tasks.sleep(env.peers.rank() == 0 ? 48h : 24h);
    woke.push_back(env.peers.rank());
  });
  EXPECT_TRUE(world.run().all_returned());
  EXPECT_THAT(woke, ElementsAre(1, 0));
  EXPECT_GE(world.scheduler().now(), 48h);
}

TEST(Scheduler, MonitorExcludes) {
  for (int seed = 0; seed < 30; ++seed) {
    World world(seed);
    int total = 0;
    world.start_ranks(1, [&](const Env& env) {
      const auto monitor = env.tasks.make_monitor();
      const auto add = [&] {
        const std::lock_guard lock(*monitor);
        const int seen = total;
        world.yield();
        total = seen + 1;
      };
      const auto first = env.tasks.spawn("first", add);
      const auto second = env.tasks.spawn("second", add);
      add();
    });
    EXPECT_TRUE(world.run().all_returned());
    EXPECT_EQ(total, 3);
  }
}

TEST(Scheduler, DeadlockNamesEachLastCall) {
  World world(1);
  world.start_ranks(2, [&](const Env& env) {
    if (env.peers.rank() == 0) env.peers.exchange("barrier", "");
    const auto monitor = env.tasks.make_monitor();
    const std::lock_guard lock(*monitor);
    env.open_storage()->stat("/x");
    for (;;) monitor->wait();
  });
  EXPECT_THAT(world.run().deadlock.value_or(""),
              AllOf(HasSubstr("rank 0: last call exchange barrier; waits for other ranks"),
                    HasSubstr("rank 1: last call stat /x; waits for a notification")));
}

TEST(Scheduler, EndlessLoopIsReported) {
  World world(1);
  world.scheduler().set_call_limit(100);
  world.start_ranks(1, [&](const Env& env) {
    for (;;) env.tasks.sleep(1s);
  });
  EXPECT_THAT(world.run().deadlock.value_or(""), HasSubstr("still running after 100 calls"));
}

TEST(Scheduler, KilledProcessHasNoFurtherEffectEvenIfItSwallowsTheKill) {
  World world(1, Profile::posix, {{.effect = Effect::kill, .call = "create", .nth = 2}});
  world.start_ranks(1, [&](const Env& env) {
    const auto monitor = env.tasks.make_monitor();
    const auto worker = env.tasks.spawn("worker", [&] {
      const std::lock_guard lock(*monitor);
      for (;;) monitor->wait();
    });
    const auto storage = env.open_storage();
    for (const char* path : {"/a", "/b", "/c"}) {
      try {
        write_file(*storage, path, "x");
      } catch (const std::exception&) {
        env.log.warn("swallowed");
      }
    }
  });
  EXPECT_EQ(world.run().processes.at(0).exit, Exit::killed);
  EXPECT_EQ(world.disk().inspect()->list("/").size(), 1);
  EXPECT_TRUE(world.log_lines().empty());
}

TEST(Scheduler, TellsAnErrorFromACrash) {
  World world(1);
  world.start_ranks(2, [](const Env& env) {
    if (env.peers.rank() == 0) throw Error("disk full");
    throw std::out_of_range("index");
  });
  const Ending ending = world.run();
  EXPECT_EQ(ending.processes.at(0).exit, Exit::failed);
  EXPECT_EQ(ending.crash(), "rank 1 threw: index");
}

TEST(Faults, StrikeTheCallThatTheyName) {
  World world(
      1, Profile::posix,
      {{.effect = Effect::eio, .task = "rank 1", .call = "fsync", .during = "save 2", .nth = 2}});
  world.faults().keep_calls();
  std::vector<std::string> failed;
  world.start_ranks(2, [&](const Env& env) {
    for (const std::string step : {"20", "2"}) {
      world.scheduler().set_activity("save " + step);
      for (const char* part : {"a", "b", "c"}) {
        const std::string path = "/" + step + part + std::to_string(env.peers.rank());
        try {
          write_file(*env.open_storage(), path, "x");
        } catch (const StorageError&) {
          failed.push_back(path);
        }
      }
    }
  });
  world.run();
  EXPECT_THAT(failed, ElementsAre("/2b1"));
  EXPECT_EQ(world.faults().addresses(), world.faults().faults());
}

TEST(Faults, StragglerHoldsUpItsPeers) {
  World world(1, Profile::posix, {{.effect = Effect::delay, .task = "rank 1"}});
  world.start_ranks(2, [&](const Env& env) {
    env.peers.exchange("barrier", "");
    EXPECT_GE(env.tasks.now(), 1s);
  });
  EXPECT_TRUE(world.run().all_returned());
}

TEST(Network, ExchangesAmongAThousandRanks) {
  World world(1);
  int right = 0;
  world.start_ranks(1024, [&](const Env& env) {
    const auto all = env.peers.exchange("ranks", std::to_string(env.peers.rank()));
    right += all.size() == 1024 && all[0] == "0" && all[1023] == "1023" ? 1 : 0;
  });
  EXPECT_TRUE(world.run().all_returned());
  EXPECT_EQ(right, 1024);
}

TEST(Network, DeadPeerGivesAnError) {
  for (int seed = 0; seed < 10; ++seed) {
    World world(seed, Profile::posix, {{.effect = Effect::kill, .task = "rank 1", .nth = 2}});
    world.start_ranks(3, [](const Env& env) {
      for (int i = 0; i < 3; ++i) env.peers.exchange("step", "");
    });
    const Ending ending = world.run();
    EXPECT_FALSE(ending.deadlock || ending.mismatch) << ending.problems();
    EXPECT_EQ(ending.processes.at(0).exit, Exit::failed);
    EXPECT_EQ(ending.processes.at(2).exit, Exit::failed);
  }
}

TEST(Network, DifferentCallsAreAMismatch) {
  World world(1);
  world.start_ranks(2, [](const Env& env) {
    env.peers.exchange(env.peers.rank() == 0 ? "save" : "restore", "");
  });
  EXPECT_THAT(world.run().mismatch.value_or(""), AllOf(HasSubstr("exchange(save) on rank 0"),
                                                       HasSubstr("exchange(restore) on rank 1")));
}

TEST(Network, MissingCallIsAMismatch) {
  World world(1);
  world.start_ranks(2, [](const Env& env) {
    if (env.peers.rank() == 0) env.peers.exchange("save", "");
  });
  EXPECT_THAT(world.run().mismatch.value_or(""), HasSubstr("rank 1 ended without calling"));
}

TEST(Story, FoldsRepeatsAndEndsAtTheViolation) {
  const std::vector<Event> events = {{{}, "rank 0", EventKind::milestone, "save(10) returns"},
                                     {{}, "rank 1", EventKind::call, "stat /x"},
                                     {{}, "rank 1", EventKind::milestone, "save(10) returns"},
                                     {{}, "pruner", EventKind::fault, "eio at list /\n"},
                                     {{}, "pruner", EventKind::fault, "eio at list /\n"},
                                     {{}, "", EventKind::milestone, "power loss"},
                                     {{}, "", EventKind::violation, "lost\nfor good"},
                                     {{}, "", EventKind::milestone, "later"}};
  EXPECT_THAT(tell_story(events), ElementsAre("1  ranks    save(10) returns",
                                              "2  pruner   eio at list /\\x0a (2 times)",
                                              "3  power loss", "lost", "for good"));
}

}  // namespace
}  // namespace derail::sim
