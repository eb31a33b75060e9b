#include "sim/job/nfs_clients.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cerrno>
#include <filesystem>
#include <fstream>

#include "sim/strategy/strategies.h"
#include "sim/world.h"

namespace derail::sim::job {
namespace {

using ::testing::HasSubstr;

/// Machine 0 changes the files, and machine 1 looks at them.
class TwoClients : public ::testing::Test {
 protected:
  TwoClients() {
    files.begin_job(2);
    files.layer().make_way("/out");
  }

  void write(const std::string& path, const std::string& bytes = "saved") {
    clients.answer(0, {.name = "create", .path = path, .changes = true});
    std::ofstream(files.layer().real(path)) << bytes;
  }
  StaleAnswer stat(const std::string& path, int machine = 1) {
    return clients.answer(machine, {.name = "stat", .path = path, .only_looks = true});
  }
  StaleAnswer open(const std::string& path) { return clients.answer(1, {"open", path}); }

  TemporaryDirectory scratch{"nfs"};
  JobFolders folders{.scratch = scratch.path(), .temporary = scratch.path(), .named = "/out"};
  RunFiles files{folders, StorageKind::nfs};
  World world{replay_strategy({})};
  NfsClients clients{world.scheduler(), files, 2};
};

TEST_F(TwoClients, OnlyANameThatWasLookedForStaysAbsent) {
  stat("/out/early");
  stat("/out/early", 0);
  write("/out/early");
  write("/out/late");
  EXPECT_EQ(open("/out/early").error, ENOENT);
  EXPECT_THAT(stat("/out/early").belief, HasSubstr("believes that early is absent"));
  EXPECT_EQ(stat("/out/early", 0).error, 0);
  EXPECT_EQ(open("/out/late").error, 0);
}

TEST_F(TwoClients, AnAbsentFolderHidesAllBelowIt) {
  stat("/out/ckpt/model");
  files.layer().make_way("/out/ckpt");
  EXPECT_EQ(clients.answer(1, {"create", "/out/ckpt/rank-1", "", true}).error, ENOENT);
  // The server says that the name is taken, and the client then knows.
  EXPECT_EQ(clients.answer(1, {"mkdir", "/out/ckpt", "", true}).error, 0);
  EXPECT_EQ(clients.answer(1, {"create", "/out/ckpt/rank-1", "", true}).error, 0);
}

TEST_F(TwoClients, AListingAnOwnChangeOrTimeShowsTheName) {
  const std::vector<std::function<void()>> cures = {
      [&] { clients.answer(1, {"list", "/out"}); },
      [&] { clients.answer(1, {"create", "/out/own", "", true}); },
      [&] { world.scheduler().sleep(kNfsCacheLifetime); }, [&] { clients.forget(1); }};
  for (std::size_t i = 0; i < cures.size(); ++i) {
    const std::string path = "/out/file-" + std::to_string(i);
    stat(path);
    write(path);
    ASSERT_EQ(open(path).error, ENOENT);
    cures[i]();
    EXPECT_EQ(open(path).error, 0) << i;
  }
}

TEST_F(TwoClients, AFolderThatAClientHasWrittenInOutlastsAnothersRename) {
  files.layer().make_way("/out/draft");
  clients.answer(1, {"create", "/out/draft/rank-1", "", true});
  std::filesystem::rename(files.layer().real("/out/draft"), files.layer().real("/out/ckpt"));
  EXPECT_TRUE(std::filesystem::is_directory(stat("/out/draft").stand_in));
}

TEST_F(TwoClients, AttributesStayUntilTheFileIsOpened) {
  write("/out/log", "one");
  EXPECT_EQ(stat("/out/log").stand_in, "");
  write("/out/log", "one, two");
  EXPECT_EQ(std::filesystem::file_size(stat("/out/log").stand_in), 3);
  open("/out/log");
  EXPECT_EQ(stat("/out/log").stand_in, "");

  std::filesystem::remove(files.layer().real("/out/log"));
  EXPECT_THAT(stat("/out/log").belief, HasSubstr("exists"));
  open("/out/log");
  EXPECT_EQ(stat("/out/log").stand_in, "");
}

}  // namespace
}  // namespace derail::sim::job
