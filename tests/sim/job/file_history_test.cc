#include "sim/job/file_history.h"

#include <gtest/gtest.h>

#include <fstream>

#include "sim/job/run_files.h"

namespace derail::sim::job {
namespace {

constexpr std::uint64_t kRenameExchange = 2;

TEST(FileHistory, AnExchangeKeepsBothFilesAndOnlyTheNewerIsNewlyNamed) {
  for (const auto& [from, to] :
       {std::pair("/out/draft", "/out/last"), {"/out/last", "/out/draft"}}) {
    const TemporaryDirectory scratch("history");
    const JobFolders folders{
        .scratch = scratch.path(), .temporary = scratch.path(), .named = "/out"};
    RunFiles files(folders);
    files.begin_job();
    FileHistory& history = files.history();
    for (const auto& [path, update] : {std::pair("/out/last", 3), {"/out/draft", 6}}) {
      files.layer().make_way("/out");
      std::ofstream(files.layer().real(path)) << "saved";
      history.add({"create", path}, false, files.view(), {.after_update = update});
    }
    const std::uint64_t before = history.time();
    history.add({.name = "rename", .path = from, .new_path = to, .flags = kRenameExchange}, false,
                files.view(), {.after_update = 6});
    ASSERT_EQ(history.files().size(), 2U);
    EXPECT_EQ(history.files().at("/out/last").after_update, 6);
    EXPECT_GT(history.files().at("/out/last").named, before);
    EXPECT_EQ(history.files().at("/out/draft").after_update, 3);
    EXPECT_LE(history.files().at("/out/draft").named, before);
  }
}

TEST(FileHistory, ARemovalFromOneDiskLeavesTheOthersFile) {
  const TemporaryDirectory scratch("history");
  const JobFolders folders{.scratch = scratch.path(), .temporary = scratch.path(), .named = "/out"};
  RunFiles files(folders, StorageKind::local);
  files.begin_job(2);
  FileHistory& history = files.history();
  for (const int disk : {0, 1}) {
    history.add({"create", "/out/last"}, false, files.view(disk), {.disk = disk});
  }
  EXPECT_EQ(history.files().at("/out/last").disk, 0);
  EXPECT_EQ(history.files().at("/out/last").written, history.time());
  history.add({"unlink", "/out/last"}, true, files.view(0), {.disk = 0});
  EXPECT_EQ(files.real(history.files().at("/out/last")), files.layer(1).real("/out/last"));
  EXPECT_NE(files.layer(0).files(), files.layer(1).files());
}

}  // namespace
}  // namespace derail::sim::job
