// Each modelled fault really happens. A test runs under many seeds, and collects what it saw.

#include "sim/storage/disk.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <gmock/gmock.h>

#include <set>

#include "model/env/files.h"
#include "sim/world.h"

namespace derail::sim {
namespace {

using namespace std::chrono_literals;
using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::IsSupersetOf;
using ::testing::UnorderedElementsAre;

constexpr int kSeeds = 60;

using Story = std::function<std::string(World&, const Env&)>;

std::set<std::string> outcomes(Profile profile, const std::vector<Fault>& faults,
                               const Story& story) {
  std::set<std::string> seen;
  for (int seed = 0; seed < kSeeds; ++seed) {
    World world(seed, profile, faults);
    world.start_ranks(1, [&](const Env& env) { seen.insert(story(world, env)); });
    EXPECT_EQ(world.run().problems(), "");
  }
  return seen;
}

std::string bytes_at(Storage& storage, const std::string& path) {
  return storage.stat(path) ? read_file(storage, path, 100) : "absent";
}

std::string names_in(Storage& storage, const std::string& directory) {
  std::string names;
  for (const Entry& entry : storage.list(directory)) names += entry.name;
  return names;
}

std::string result_of(const std::function<void()>& call) {
  constexpr std::array kCodes = {"not_found", "already_exists", "not_empty", "wrong_kind",
                                 "denied",    "no_space",       "io",        "stale",
                                 "busy",      "timed_out"};
  try {
    call();
    return "ok";
  } catch (const StorageError& error) {
    return kCodes.at(static_cast<std::size_t>(error.code()));
  }
}

std::set<std::string> left_by(Effect crash) {
  std::set<std::string> seen;
  for (int seed = 0; seed < 3 * kSeeds; ++seed) {
    World world(seed, Profile::posix, {{.effect = crash, .call = "fsync"}});
    world.start_ranks(1, [](const Env& env) { write_file(*env.open_storage(), "a", "xy"); });
    world.run();
    seen.insert(bytes_at(*world.disk().inspect(), "a"));
  }
  return seen;
}

TEST(PosixDisk, DeathKeepsThePageCacheAndPowerLossDoesNot) {
  EXPECT_THAT(left_by(Effect::kill), ElementsAre("xy"));
  EXPECT_THAT(
      left_by(Effect::power_loss),
      UnorderedElementsAre("absent", "", "x", std::string("\0\0", 2), std::string("x\0", 2), "xy"));
}

TEST(PosixDisk, WritesFsyncsAndClosesFail) {
  for (const std::string call : {"write", "fsync", "close"}) {
    for (const Effect effect : {Effect::eio, Effect::enospc}) {
      const auto seen =
          outcomes(Profile::posix, {{.effect = effect, .call = call}}, [](World&, const Env& env) {
            return result_of([&] { write_file(*env.open_storage(), "a", "xy"); });
          });
      EXPECT_THAT(seen, ElementsAre(effect == Effect::eio ? "io" : "no_space")) << call;
    }
  }
}

TEST(PosixDisk, ARetriedFsyncSucceedsWithoutTheBytes) {
  const auto seen = outcomes(
      Profile::posix, {{.effect = Effect::eio, .call = "fsync"}}, [](World& world, const Env& env) {
        const auto storage = env.open_storage();
        const auto writer = storage->create("a");
        writer->write("x");
        EXPECT_EQ(result_of([&] { writer->sync(); }), "io");
        writer->sync();
        storage->file_system()->sync("/");
        EXPECT_TRUE(world.disk().unsynced().empty());
        EXPECT_FALSE(world.disk().all_durable());
        EXPECT_EQ(bytes_at(*world.disk().after_power_loss(), "a"), std::string(1, '\0'));
        return bytes_at(*storage, "a");
      });
  EXPECT_THAT(seen, UnorderedElementsAre("x", std::string(1, '\0')));
}

TEST(PosixDisk, WritesAreShort) {
  const auto seen =
      outcomes(Profile::posix, {{.effect = Effect::short_write}}, [](World&, const Env& env) {
        const auto storage = env.open_storage();
        storage->create("a")->write("xyz");
        return bytes_at(*storage, "a");
      });
  EXPECT_THAT(seen, ElementsAre("x", "xy"));
}

TEST(Disks, BitRotFlipsOneBitAndIsOnRecord) {
  for (const Profile profile : {Profile::posix, Profile::nfs, Profile::object}) {
    const auto seen =
        outcomes(profile, {{.effect = Effect::bit_rot}}, [](World& world, const Env& env) {
          world.disk().plant_file("d/a", std::string(1, '\0'));
          world.disk().plant_file("d/b", "");
          const std::string bytes = bytes_at(*env.open_storage(), "d/a");
          EXPECT_TRUE(world.disk().has_rotted("d"));
          EXPECT_FALSE(world.disk().has_rotted("d/b"));
          return std::to_string(std::popcount(static_cast<unsigned char>(bytes.at(0))));
        });
    EXPECT_THAT(seen, ElementsAre("1"));
  }
}

TEST(Disks, ListInAnyOrder) {
  for (const Profile profile : {Profile::posix, Profile::object}) {
    const auto seen = outcomes(profile, {}, [](World& world, const Env& env) {
      for (const char* path : {"d/a", "d/b", "d/c"}) world.disk().plant_file(path, "");
      return names_in(*env.open_storage(), "d");
    });
    EXPECT_THAT(seen, ElementsAre("abc", "acb", "bac", "bca", "cab", "cba"));
  }
}

/// The sorted listings of a directory with "a" and "k" that stall in the middle during `change`.
std::set<std::string> listings_during(Profile profile,
                                      const std::function<void(FileSystem&)>& change) {
  const Fault stall{.effect = Effect::delay, .call = "readdir"};
  return outcomes(profile, {stall}, [&](World& world, const Env& env) {
    for (const char* path : {"d/a", "d/k", "other"}) world.disk().plant_file(path, "");
    const auto direct = world.disk().inspect();
    world.scheduler().after(500ms, [&] { change(*direct->file_system()); });
    std::string names = names_in(*env.open_storage(), "d");
    std::ranges::sort(names);
    return names;
  });
}

TEST(Disks, AListingOfADirectoryIsNoSnapshot) {
  for (const Profile profile : {Profile::posix, Profile::nfs}) {
    EXPECT_THAT(listings_during(profile, [](FileSystem& files) { files.rename("d/a", "d/b"); }),
                ElementsAre("abk", "ak", "bk", "k"));
    const auto goes_and_returns = [](FileSystem& files) {
      files.remove_file("d/a");
      files.make_directory("d/a");
    };
    EXPECT_THAT(listings_during(profile, goes_and_returns), ElementsAre("ak", "k"));
    const auto comes_and_goes = [](FileSystem& files) {
      files.make_directory("d/b");
      files.remove_directory("d/b");
    };
    EXPECT_THAT(listings_during(profile, comes_and_goes), ElementsAre("abk", "ak"));
    EXPECT_THAT(listings_during(profile, [](FileSystem& files) { files.rename("other", "d/a"); }),
                ElementsAre("ak"));
  }
}

TEST(Disks, OnlyAFaultThatNamesTheMiddleOfAListingCountsIt) {
  for (const char* call : {"", "storage", "list"}) {
    const Fault second{.effect = Effect::kill, .call = call, .nth = 2};
    const auto seen = outcomes(Profile::posix, {second}, [](World& world, const Env& env) {
      world.disk().plant_file("d/a", "");
      return names_in(*env.open_storage(), "d");
    });
    EXPECT_THAT(seen, ElementsAre("a"));
  }
}

TEST(Disks, ClocksDisagree) {
  const auto seen = outcomes(Profile::posix, {}, [](World& world, const Env&) {
    write_file(*world.disk().connect(0), "first", "x");
    write_file(*world.disk().connect(1), "second", "x");
    const auto storage = world.disk().inspect();
    const auto gap = storage->stat("second")->modified_ns - storage->stat("first")->modified_ns;
    return gap > 0 ? "later" : gap == 0 ? "same" : "earlier";
  });
  EXPECT_THAT(seen, IsSupersetOf({"later", "earlier"}));
}

TEST(Disks, TellWhenTwoTasksShareAHandle) {
  for (const bool shared : {false, true}) {
    const auto seen = outcomes(Profile::posix, {}, [&](World& world, const Env& env) {
      bool overlapped = false;
      world.disk().on_call([&](const StorageCall& call) { overlapped |= call.overlaps; });
      const auto first = env.open_storage();
      const auto second = env.open_storage();
      auto task = env.tasks.spawn("other", [&] { (shared ? first : second)->stat("a"); });
      first->stat("b");
      task.reset();
      return overlapped ? "overlap" : "none";
    });
    EXPECT_EQ(seen.contains("overlap"), shared);
  }
}

TEST(NfsDisk, AnotherClientSeesANewNameLateUnlessItLists) {
  const auto seen = outcomes(Profile::nfs, {}, [](World& world, const Env& env) {
    const auto here = world.disk().connect(0);
    const auto there = world.disk().connect(1);
    there->stat("a");
    write_file(*here, "a", "x");
    const std::string at_once = bytes_at(*there, "a");
    EXPECT_EQ(names_in(*there, "/"), "a");
    EXPECT_EQ(bytes_at(*there, "a"), "x");
    here->file_system()->rename("a", "b");
    const std::string renamed = bytes_at(*there, "a");
    env.tasks.sleep(61s);
    EXPECT_EQ(bytes_at(*there, "a"), "absent");
    return at_once + " " + renamed;
  });
  EXPECT_THAT(seen, UnorderedElementsAre("x absent", "absent x"));
}

TEST(NfsDisk, IsConsistentFromCloseToOpen) {
  const auto seen = outcomes(Profile::nfs, {}, [](World& world, const Env&) {
    const auto here = world.disk().connect(0);
    const auto there = world.disk().connect(1);
    const auto writer = here->create("a");
    writer->write("x");
    const auto early = there->stat("a")->size_bytes;
    writer->close();
    const auto late = there->stat("a")->size_bytes;
    EXPECT_EQ(there->open("a")->size(), 1);
    return fmt::format("{} {}", early, late);
  });
  EXPECT_THAT(seen, ElementsAre("0 0", "0 1", "1 1"));
}

TEST(NfsDisk, AFileRemovedElsewhereGoesStale) {
  const auto seen = outcomes(Profile::nfs, {}, [](World& world, const Env& env) {
    world.disk().plant_file("a", "x");
    const auto here = env.open_storage();
    const auto reader = here->open("a");
    world.disk().connect(1)->file_system()->remove_file("a");
    std::string byte(1, ' ');
    return result_of([&] { reader->read_at(0, byte); });
  });
  EXPECT_THAT(seen, ElementsAre("stale"));
}

TEST(NfsDisk, AnOpenFileThatIsRemovedBlocksRmdir) {
  for (const bool held_elsewhere : {false, true}) {
    std::vector<Fault> faults;
    if (held_elsewhere) faults.push_back({.effect = Effect::silly_rename});
    const auto seen = outcomes(Profile::nfs, faults, [&](World& world, const Env& env) {
      world.disk().plant_file("d/a", "x");
      const auto storage = env.open_storage();
      FileSystem& files = *storage->file_system();
      auto reader = held_elsewhere ? nullptr : files.open("d/a");
      files.remove_file("d/a");
      const std::string name = names_in(files, "d");
      EXPECT_TRUE(name.starts_with(".nfs"));
      EXPECT_EQ(result_of([&] { files.remove_file("d/" + name); }), "busy");
      const std::string first = result_of([&] { files.remove_directory("d"); });
      reader.reset();
      if (held_elsewhere) env.tasks.sleep(21s);
      return first + " " + result_of([&] { files.remove_directory("d"); });
    });
    EXPECT_THAT(seen, ElementsAre("not_empty ok"));
  }
}

TEST(NfsDisk, ARenameReportsFailureButHappened) {
  const auto seen =
      outcomes(Profile::nfs, {{.effect = Effect::lost_reply}}, [](World& world, const Env& env) {
        world.disk().plant_file("a", "x");
        const auto storage = env.open_storage();
        const std::string result = result_of([&] { storage->file_system()->rename("a", "b"); });
        return result + " " + names_in(*storage, ".");
      });
  EXPECT_THAT(seen, ElementsAre("io b", "not_found b"));
}

TEST(NfsDisk, ARenameOverAnOpenFileTakesTwoSteps) {
  for (const bool held_elsewhere : {false, true}) {
    std::vector<Fault> faults = {{.effect = Effect::kill, .call = "rename", .nth = 2}};
    if (held_elsewhere) faults.push_back({.effect = Effect::silly_rename});
    World world(1, Profile::nfs, faults);
    world.disk().plant_file("old", "x");
    world.disk().plant_file("new", "y");
    world.start_ranks(1, [&](const Env& env) {
      const auto storage = env.open_storage();
      const auto reader = held_elsewhere ? nullptr : storage->open("old");
      storage->file_system()->rename("new", "old");
    });
    world.run();
    EXPECT_EQ(bytes_at(*world.disk().inspect(), "old"), "absent");
    EXPECT_EQ(bytes_at(*world.disk().inspect(), "new"), "y");
  }
}

TEST(PosixDisk, AStalledRenameActsInTheDirectoryThatItLookedUpUnlessThatIsRemoved) {
  const auto stalled_while = [](const std::function<void(FileSystem&)>& change) {
    const Fault stall{.effect = Effect::delay, .task = "rank 0", .call = "rename"};
    return outcomes(Profile::posix, {stall}, [&](World& world, const Env& env) {
      world.disk().plant_file("a", "x");
      world.disk().plant_directory("bin");
      const auto direct = world.disk().inspect();
      world.scheduler().after(500ms, [&] { change(*direct->file_system()); });
      const auto storage = env.open_storage();
      const std::string result = result_of([&] { storage->file_system()->rename("a", "bin/a"); });
      return result + " " + bytes_at(*direct, "closed/a");
    });
  };
  EXPECT_THAT(stalled_while([](FileSystem& files) { files.rename("bin", "closed"); }),
              ElementsAre("not_found absent", "ok x"));
  EXPECT_THAT(stalled_while([](FileSystem& files) { files.remove_directory("bin"); }),
              ElementsAre("not_found absent"));
}

TEST(ObjectDisk, AFailedPutLandedDidNotOrLandsLater) {
  const auto put_under = [](Effect effect) {
    return outcomes(Profile::object, {{.effect = effect}}, [](World& world, const Env& env) {
      const auto storage = env.open_storage();
      const std::string result =
          result_of([&] { storage->object_store()->put_if_absent("a", "x"); });
      const std::string at_once = bytes_at(*world.disk().inspect(), "a");
      env.tasks.sleep(1min);
      return fmt::format("{} {} {}", result, at_once, bytes_at(*storage, "a"));
    });
  };
  EXPECT_THAT(put_under(Effect::slow_down), ElementsAre("busy absent absent"));
  EXPECT_THAT(put_under(Effect::timeout), ElementsAre("timed_out absent absent"));
  EXPECT_THAT(put_under(Effect::lands_later), ElementsAre("timed_out absent x"));
  EXPECT_THAT(put_under(Effect::lost_reply), ElementsAre("already_exists x x", "timed_out x x"));
}

TEST(ObjectDisk, ABatchDeleteFailsPerKey) {
  const auto seen = outcomes(
      Profile::object, {{.effect = Effect::key_failure}}, [](World& world, const Env& env) {
        const std::vector<std::string> keys = {"a", "b"};
        for (const std::string& key : keys) world.disk().plant_file(key, "");
        std::set<std::string> failed;
        for (const KeyFailure& failure : env.open_storage()->object_store()->remove_keys(keys)) {
          failed.insert(failure.key);
        }
        const std::string left = names_in(*world.disk().inspect(), "");
        EXPECT_EQ(left, fmt::format("{}", fmt::join(failed, "")));
        return left;
      });
  EXPECT_THAT(seen, ElementsAre("a", "ab", "b"));
}

TEST(ObjectDisk, AListingIsNoSnapshot) {
  const auto seen = outcomes(Profile::object, {}, [](World& world, const Env& env) {
    for (const char* key : {"b", "c", "z"}) world.disk().plant_file(key, "");
    const auto mover = env.tasks.spawn("mover", [&] {
      const auto storage = env.open_storage();
      write_file(*storage, "a", "");
      storage->object_store()->remove_keys(std::vector<std::string>{"z"});
    });
    std::string keys;
    for (const ObjectInfo& object : env.open_storage()->object_store()->list_keys("")) {
      keys += object.key;
    }
    return keys;
  });
  // At every moment one of "a" and "z" exists.
  EXPECT_THAT(seen, Contains("bc"));
}

TEST(ObjectDisk, AnAbandonedUploadNeverAppears) {
  const auto seen = outcomes(Profile::object, {}, [](World&, const Env& env) {
    const auto storage = env.open_storage();
    storage->create("a")->write("x");
    return bytes_at(*storage, "a");
  });
  EXPECT_THAT(seen, ElementsAre("absent"));
}

}  // namespace
}  // namespace derail::sim
