#include "sim/storage/posix_model.h"

#include <gmock/gmock.h>

#include <map>
#include <random>
#include <set>

namespace derail::sim {
namespace {

using ::testing::ElementsAre;
using ::testing::UnorderedElementsAre;

/// As "a=old d/ d/b=".
std::string describe(const Tree& tree) {
  std::string text;
  tree.walk([&](const std::string& path, InodeId id) {
    const Inode& inode = tree.inode(id);
    text += (text.empty() ? "" : " ") + path;
    text += inode.kind == EntryKind::directory ? "/" : "=" + inode.contents.bytes();
  });
  return text;
}

/// What each subset of the unsynced operations leaves.
std::set<std::string> crash_states(const PosixModel& model) {
  std::set<std::string> states;
  const std::size_t count = model.unsynced().size();
  for (std::size_t subset = 0; subset < (1U << count); ++subset) {
    std::vector<Fate> fates;
    for (std::size_t index = 0; index < count; ++index) {
      fates.push_back({(subset >> index & 1) != 0 ? Fate::kept : Fate::lost});
    }
    states.insert(describe(model.after_power_loss(fates)));
  }
  return states;
}

Place in_root(std::string name) { return {kRootInode, std::move(name)}; }

InodeId add_file(PosixModel& model, const Place& place, std::string bytes) {
  const InodeId file = model.make_inode({});
  model.link(place, file);
  model.write(file, 0, Contents(std::move(bytes)));
  return file;
}

InodeId add_directory(PosixModel& model, const Place& place) {
  const InodeId directory = model.make_inode({.kind = EntryKind::directory});
  model.link(place, directory);
  return directory;
}

TEST(PosixModel, ASyncedRangeStaysAndTheRestOfTheFileMayGo) {
  PosixModel model;
  const InodeId file = add_file(model, in_root("a"), "1234");
  model.sync_all();
  model.write(file, 0, Contents("abcd"));
  model.write(file, 1, Contents("X"));
  model.sync_range(file, 1, 1);
  EXPECT_THAT(crash_states(model), UnorderedElementsAre("a=1X34", "a=aXcd"));
  model.truncate(file, 1);
  model.write(file, 1, Contents("Y"));
  model.sync_range(file, 1, 1);
  EXPECT_THAT(crash_states(model), UnorderedElementsAre("a=1Y", "a=aY"));
}

TEST(PosixModel, FsyncOfAFileKeepsItsBytesButNotItsName) {
  PosixModel model;
  model.sync(add_file(model, in_root("a"), "new"));
  EXPECT_THAT(crash_states(model), UnorderedElementsAre("", "a=new"));
}

TEST(PosixModel, FsyncOfADirectoryKeepsItsNamesButNotTheirBytesOrItsOwnName) {
  PosixModel model;
  const InodeId directory = add_directory(model, in_root("d"));
  add_file(model, {directory, "a"}, "new");
  model.sync(directory);
  EXPECT_THAT(crash_states(model), UnorderedElementsAre("", "d/ d/a=", "d/ d/a=new"));
}

TEST(PosixModel, ReplacingByRenameNeedsBothFsyncs) {
  PosixModel model;
  add_file(model, in_root("a"), "old");
  model.sync_all();
  const InodeId file = add_file(model, in_root("t"), "new");
  PosixModel careless = model;
  careless.rename(in_root("t"), in_root("a"));
  EXPECT_THAT(crash_states(careless), ::testing::Contains("a="));

  model.sync(file);
  model.rename(in_root("t"), in_root("a"));
  EXPECT_THAT(crash_states(model), UnorderedElementsAre("a=old", "a=old t=new", "a=new"));
  model.sync(kRootInode);
  EXPECT_THAT(crash_states(model), ElementsAre("a=new"));
}

TEST(PosixModel, ForgetsOnlyTheUnlinksThatNoPowerLossCanShow) {
  PosixModel model;
  const InodeId gone = add_directory(model, in_root("gone"));
  const InodeId going = add_directory(model, in_root("going"));
  add_file(model, {gone, "a"}, "1");
  add_file(model, {going, "a"}, "2");
  model.sync_all();
  model.unlink({gone, "a"});
  model.unlink(in_root("gone"));
  model.sync(kRootInode);
  model.unlink({going, "a"});
  model.unlink(in_root("going"));
  const std::set<std::string> before = crash_states(model);
  model.forget_unreachable();
  EXPECT_EQ(model.unsynced().size(), 2);
  EXPECT_EQ(crash_states(model), before);
}

TEST(PosixModel, ALaterUnlinkCanOvertakeAnEarlierCreate) {
  PosixModel model;
  add_file(model, in_root("a"), "old");
  model.sync_all();
  model.sync(add_file(model, in_root("b"), "new"));
  model.unlink(in_root("a"));
  EXPECT_THAT(crash_states(model), UnorderedElementsAre("", "a=old", "b=new", "a=old b=new"));
}

TEST(PosixModel, AChainOfRenamesNeverLeavesTwoNamesOrNone) {
  PosixModel model;
  add_directory(model, in_root("a"));
  model.sync_all();
  model.rename(in_root("a"), in_root("b"));
  model.rename(in_root("b"), in_root("c"));
  EXPECT_THAT(crash_states(model), UnorderedElementsAre("a/", "b/", "c/"));
  EXPECT_THAT(model.prerequisites(1), ElementsAre(0));
}

TEST(PosixModel, SyncOfARenamesTargetDoesNotLetTheSourceComeBack) {
  PosixModel model;
  const InodeId directory = add_directory(model, in_root("d"));
  model.sync_all();
  model.sync(add_file(model, in_root("t"), "x"));
  model.rename(in_root("t"), {directory, "a"});
  model.sync(directory);
  EXPECT_THAT(crash_states(model), ElementsAre("d/ d/a=x"));
}

TEST(PosixModel, ExchangeIsAtomic) {
  PosixModel model;
  add_file(model, in_root("a"), "1");
  add_file(model, in_root("b"), "2");
  model.sync_all();
  model.exchange(in_root("a"), in_root("b"));
  EXPECT_THAT(crash_states(model), UnorderedElementsAre("a=1 b=2", "a=2 b=1"));
}

TEST(PosixModel, HardLinksAndUnnamedFilesShareTheirBytes) {
  PosixModel model;
  const InodeId file = model.make_inode({});
  model.write(file, 0, Contents("x"));
  EXPECT_EQ(describe(model.visible()), "");
  model.link(in_root("a"), file);
  model.link(in_root("b"), file);
  model.write(file, 1, Contents("y"));
  EXPECT_EQ(describe(model.visible()), "a=xy b=xy");
}

TEST(PosixModel, AnAppendTearsOrLeavesZeros) {
  PosixModel model;
  const InodeId file = add_file(model, in_root("a"), "ab");
  model.sync_all();
  model.write(file, 2, Contents("cdef"));
  const auto left = [&](Fate fate) { return describe(model.after_power_loss({&fate, 1})); };
  EXPECT_EQ(left({Fate::torn, 1}), "a=abc");
  EXPECT_EQ(left({Fate::zero_filled, 1}), std::string("a=abc\0\0\0", 8));
}

TEST(PosixModel, AFailedFsyncLosesTheBytesThoughARetrySucceeds) {
  for (const bool evict : {false, true}) {
    PosixModel model;
    const InodeId file = add_file(model, in_root("a"), "xy");
    model.fail_sync(file, evict);
    model.sync_all();
    const std::string zeros("a=\0\0", 4);
    EXPECT_EQ(describe(model.durable()), zeros);
    EXPECT_EQ(describe(model.visible()), evict ? zeros : "a=xy");
  }
}

TEST(Tree, FollowsSymlinksAndRefusesLoops) {
  PosixModel model;
  const InodeId directory = add_directory(model, in_root("d"));
  const InodeId file = add_file(model, {directory, "a"}, "x");
  const auto add_symlink = [&](const Place& place, std::string target) {
    model.link(place, model.make_inode({.kind = EntryKind::symlink, .target = std::move(target)}));
  };
  add_symlink({directory, "up"}, "../d/.");
  add_symlink(in_root("absolute"), "/d/up/a");
  add_symlink(in_root("loop"), "loop");
  const Tree& tree = model.visible();
  EXPECT_EQ(tree.resolve("absolute", true).inode, file);
  EXPECT_NE(tree.resolve("absolute", false).inode, file);
  EXPECT_EQ(tree.resolve("loop", true).error, StorageCode::io);
  EXPECT_EQ(tree.resolve("d/a/b", true).error, StorageCode::wrong_kind);
}

TEST(Contents, AgreesWithAString) {
  std::mt19937 random(1);
  Contents contents;
  std::string bytes;
  for (int round = 0; round < 500; ++round) {
    const std::size_t offset = random() % 40;
    if (random() % 5 == 0) {
      contents.resize(offset);
      bytes.resize(offset);
    } else {
      const std::string data(1 + random() % 8, static_cast<char>('a' + round % 26));
      contents.write(offset, Contents(data));
      bytes.resize(std::max(bytes.size(), offset + data.size()));
      bytes.replace(offset, data.size(), data);
    }
    ASSERT_EQ(contents.bytes(), bytes);
    ASSERT_EQ(contents.slice(3, 9).bytes(),
              bytes.substr(std::min<std::size_t>(3, bytes.size()), 9));
  }
}

TEST(Contents, NeverReadsABlobToWriteOrJoinIt) {
  struct Unreadable : Blob {
    void read(std::uint64_t /*offset*/, std::span<char> /*into*/) const override { ADD_FAILURE(); }
  };
  constexpr std::uint64_t kGibibyte = 1 << 30;
  const auto blob = std::make_shared<Unreadable>();
  Contents contents(Extent{blob, 0, kGibibyte});
  contents.write(kGibibyte, Contents(Extent{blob, kGibibyte, kGibibyte}));
  EXPECT_THAT(contents.extents(), ElementsAre(Extent{blob, 0, 2 * kGibibyte}));
}

}  // namespace
}  // namespace derail::sim
