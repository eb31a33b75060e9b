#include "sim/script/script.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <set>

#include "model/env/files.h"
#include "sim/script/sturdier.h"
#include "sim/script/transcribe.h"
#include "sim/storage/disk.h"
#include "sim/story.h"
#include "sim/strategy/strategies.h"
#include "sim/world.h"

namespace derail::sim {
namespace {

using namespace std::chrono_literals;
using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

/// Two ranks write the files "a", "b" and "c" of their own, each as the activity "save". Returns
/// the order in which they finished them, as "0a 0b 1a ...".
std::string write_files(World& world, const Script& script, int extra_calls = 0) {
  if (!script.empty()) world.scheduler().follow(script);
  std::string order;
  world.start_ranks(2, [&](const Env& env) {
    const auto storage = env.open_storage();
    for (const char* name : {"a", "b", "c"}) {
      world.scheduler().set_activity(std::string("save ") + name);
      for (int call = 0; call < extra_calls; ++call) storage->stat("elsewhere");
      const std::string path = std::to_string(env.peers.rank()) + name;
      write_file(*storage, path, "bytes");
      order += path + ' ';
    }
  });
  EXPECT_TRUE(world.run().all_returned());
  return order;
}

Hold after_save(const char* held, const char* save, const char* other, const char* other_save) {
  return {{.task = held, .during = save}, Address{other, other_save, "return"}};
}

TEST(Holds, GiveTheirOrderUnderEveryStrategyWhateverOtherCallsAreMade) {
  const Script script{{after_save("rank 0", "save a", "rank 1", "save a"),
                       after_save("rank 1", "save b", "rank 0", "save b"),
                       after_save("rank 0", "save c", "rank 1", "save c")}};
  for (int seed = 0; seed < 20; ++seed) {
    World world(seed % 2 == 0 ? random_strategy(seed) : pct_strategy(seed));
    EXPECT_EQ(write_files(world, script, seed % 3), "1a 0a 0b 1b 1c 0c ");
  }
}

TEST(Holds, CountOnlyTheCallsThatMatch) {
  World world(replay_strategy({}));
  const Script script{{{{.task = "rank 0", .call = "create", .nth = 3}}}};
  EXPECT_EQ(write_files(world, script), "0a 0b 1a 1b 1c 0c ");
  EXPECT_THAT(tell_story(world.trace().events()),
              ElementsAre(HasSubstr("is held before create 0c"), HasSubstr("goes on")));
}

TEST(Holds, SayWhatBecameOfThemAndNeverDeadlock) {
  World world(replay_strategy({}));
  write_files(world, {{after_save("rank 0", "save b", "rank 1", "save c"),
                       after_save("rank 1", "save b", "rank 0", "save b"),
                       after_save("rank 1", "save a", "rank 0", "save a"),
                       {{.task = "rank 0", .call = "rename"}}}});
  using enum HoldResult;
  EXPECT_THAT(world.scheduler().holds().results(),
              ElementsAre(gave_way, held, not_needed, not_reached));
}

TEST(Holds, AHeldTaskIsNotIdle) {
  World world(replay_strategy({}));
  int idle_times = 0;
  world.scheduler().on_idle([&] { ++idle_times; });
  write_files(world, {{{{.task = "rank 0", .call = "create"}}}});
  EXPECT_EQ(idle_times, 0);
}

TEST(Holds, ALatePutLandsJustAfterTheCallThatItWaitsFor) {
  World world(replay_strategy({}), Profile::object, {{.effect = Effect::lands_later}});
  world.scheduler().follow({{{{.call = "land"}, Address{.call = "stat", .nth = 30}}}});
  int misses = 0;
  world.start_ranks(1, [&](const Env& env) {
    const auto storage = env.open_storage();
    EXPECT_THROW(write_file(*storage, "key", "bytes"), StorageError);
    while (!storage->stat("key")) ++misses;
  });
  EXPECT_TRUE(world.run().all_returned());
  EXPECT_EQ(misses, 30);
}

TEST(Answers, ReplaceWhatTheStrategyChoseWhereTheyMatch) {
  for (int seed = 0; seed < 5; ++seed) {
    World world(seed, Profile::posix, {{.effect = Effect::delay, .call = "yield", .times = 3}});
    world.scheduler().follow({.answers = {{Question::delay_seconds, 30, {.nth = 2}},
                                          {Question::delay_seconds, 20},
                                          {Question::late_ms, 5}}});
    std::vector<std::int64_t> seconds;
    world.start_ranks(1, [&](const Env& env) {
      for (int call = 0; call < 3; ++call) {
        world.yield();
        seconds.push_back(env.tasks.now() / 1s);
      }
    });
    world.run();
    EXPECT_THAT(seconds, ElementsAre(20, 50, 70));
    EXPECT_THAT(world.scheduler().answers().answers_used(), ElementsAre(true, true, false));
  }
}

/// Leaves "dir/kept", "dir/torn" and "dir/lost" unsynced, and loses power.
void lose_unsynced_files(World& world) {
  world.disk().plant_directory("dir");
  world.start_ranks(1, [&](const Env& env) {
    const auto storage = env.open_storage();
    for (const char* path : {"dir/kept", "dir/torn", "dir/lost"}) {
      write_all(*storage->create(path), "bytes");
    }
  });
  world.run();
  world.scheduler().lose_power();
}

TEST(CrashRules, DecideByNameWhatAPowerLossKeepsAndTheStorySaysSo) {
  for (int seed = 0; seed < 10; ++seed) {
    World world(seed);
    world.scheduler().follow(
        {.crash_rules = {{{.call = "create", .path = "lost"}, {Fate::lost}},
                         {{.call = "write", .path = "torn"}, {Fate::torn, 2}},
                         {{.nth = Address::kEvery}, {Fate::lost}, /*power_loss=*/2},
                         {}}});
    lose_unsynced_files(world);
    const auto storage = world.disk().inspect();
    EXPECT_EQ(read_file(*storage, "dir/kept", 100), "bytes");
    EXPECT_EQ(read_file(*storage, "dir/torn", 100), "by");
    EXPECT_FALSE(storage->stat("dir/lost"));
    EXPECT_THAT(world.scheduler().answers().rules_used(), ElementsAre(true, true, false, true));
    EXPECT_THAT(tell_story(world.trace().events()),
                ElementsAre(HasSubstr("not synced, and lost: part of write dir/torn"),
                            HasSubstr("not synced, and lost: create dir/lost")));
  }
}

TEST(CrashRules, KnowThePathsUnderADirectoryWhoseOwnNameIsNotDurable) {
  World world(replay_strategy({}));
  world.start_ranks(1, [&](const Env& env) {
    const auto storage = env.open_storage();
    FileSystem& files = *storage->file_system();
    for (const char* path : {"a", "a/b", "a/gone"}) files.make_directory(path);
    files.create("a/gone/file");
    files.remove_file("a/gone/file");
    files.remove_directory("a/gone");
    files.sync("a");
    files.create("a/b/file");
  });
  world.run();
  EXPECT_THAT(world.disk().name_losses(), ElementsAre("create a", "create a/b/file"));
}

TEST(Transcript, GivesThePlainestStrategyTheSameOrder) {
  std::set<std::string> orders;
  for (int seed = 0; seed < 20; ++seed) {
    World original(seed);
    Script script;
    World again(replay_strategy({}));
    original.scheduler().holds().keep_points();
    const std::string order = write_files(original, script);
    script.holds = transcribe_order(original.scheduler().holds().release_points(), 1000).value();
    EXPECT_EQ(write_files(again, script), order);
    orders.insert(order);
  }
  EXPECT_GT(orders.size(), 3);
}

TEST(Transcript, GivesThePlainestStrategyTheSameLosses) {
  for (int seed = 0; seed < 40; ++seed) {
    World original(seed);
    original.scheduler().answers().keep_log();
    lose_unsynced_files(original);
    World again(replay_strategy({}));
    again.scheduler().follow(transcribe_answers(original.scheduler().answers().release_log()));
    lose_unsynced_files(again);
    EXPECT_EQ(again.disk().snapshot(), original.disk().snapshot());
  }
}

Point pruners(std::string_view call, std::string_view path, std::string_view process = "rank 0") {
  return {{CallGroup::storage, call, path}, {process, "pruner", "prune"}};
}

TEST(Addresses, LeaveOutIdsAndCountAsLittleAsTheyCan) {
  const std::vector<Point> points = {
      pruners("rename", "run/ckpt-1 to run/.bin-123-00ff00ff00ff00ff/ckpt-1"),
      pruners("rename", "run/ckpt-2 to run/.bin-456-00ff00ff00ff00ff/ckpt-2"),
      pruners("list", "run"), pruners("list", "run", "other_job"), pruners("list", "run")};
  EXPECT_EQ(address_of(points, 1),
            (Address{"pruner of rank 0", "prune", "rename", "run/ckpt-2 to run/.bin"}));
  EXPECT_EQ(address_of(points, 4), (Address{"pruner of rank 0", "prune", "list", "run", 2}));
  for (std::size_t index = 0; index < points.size(); ++index) {
    EXPECT_EQ(find_point(points, address_of(points, index)), index);
  }
}

TEST(Addresses, AChangeIsSturdierThanALook) {
  const std::vector<Point> points = {pruners("list", "run"), pruners("list", "run"),
                                     pruners("mkdir", "bin"), pruners("list", "run")};
  const Hold sturdy{address_of(points, 2)};
  EXPECT_THAT(sturdier_holds(points, {address_of(points, 3)}), Contains(sturdy));
  EXPECT_THAT(sturdier_holds(points, sturdy), ElementsAre(Hold{{"pruner", "prune"}}));
}

TEST(Story, ShowsThatACallBeganOnlyIfItsEndDoesNotFollow) {
  const auto line = [](const char* lane, const char* text) {
    return Event{.lane = lane, .kind = EventKind::milestone, .text = text};
  };
  const std::vector<Event> events = {
      line("rank 0", "save(1) begins"),  line("rank 0", "save(1) returns"),
      line("rank 0", "save(2) begins"),  line("pruner", "deletes 1"),
      line("rank 0", "save(2) returns"), line("rank 0", "save(3) begins")};
  EXPECT_THAT(tell_story(events),
              ElementsAre("1  rank 0   save(1) returns", "2  rank 0   save(2) begins",
                          "3  pruner   deletes 1", "4  rank 0   save(2) returns",
                          "5  rank 0   save(3) begins"));
}

}  // namespace
}  // namespace derail::sim
