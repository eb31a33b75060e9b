#include "props/tools/run/kept_jobs.h"

#include <fmt/format.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <map>
#include <random>

#include "props/harness/terminal.h"
#include "sim/process/real_file.h"

namespace derail::props::job {
namespace {

class KeptJobs : public ::testing::Test {
 protected:
  KeptJobs() { files_.begin_job(); }

  /// As a job would.
  void write(const std::string& path, const std::string& bytes) {
    write_output(files_.layer().real(path), bytes);
    files_.history().add({.name = "create", .path = path}, false, files_.view(), {.job = 1});
  }
  std::string read(const std::string& name) const {
    return sim::read_rest(sim::open_to_read(scratch_ / name));
  }
  bool has(const std::string& name) const { return sim::look_at(scratch_ / name).has_value(); }

  TemporaryDirectory scratch_{"kept"};
  sim::job::JobFolders folders_{.scratch = scratch_.path(),
                                .temporary = scratch_.path(),
                                .working = "/project",
                                .named = "/project/out",
                                .secrets = {{"hunter22", "${TOKEN}"}}};
  sim::job::RunFiles files_{folders_};
};

TEST_F(KeptJobs, HideSecretsInOutputFilesAndNames) {
  write_output(files_.output_file(1, 0), "token hunter22\n");
  write("/project/out/args.bin", std::string("\0hunter22\0", 10));
  write("/project/hunter22.txt", "a");
  write("/other/b", "b");
  keep_job(files_, 1, 1, scratch_ / "kept");
  EXPECT_EQ(read("kept/job-1/rank-0.log"), "token ${TOKEN}\n");
  EXPECT_EQ(read("kept/job-1/files/args.bin"), std::string("\0********\0", 10));
  EXPECT_EQ(read("kept/job-1/files/working-folder/${TOKEN}.txt"), "a");
  EXPECT_EQ(read("kept/job-1/files/elsewhere/other/b"), "b");
  EXPECT_FALSE(has("kept/job-1/left-out.txt"));
}

TEST_F(KeptJobs, SayWhatIsPastTheLimits) {
  write_output(files_.output_file(1, 0), "first\nhunter22 and more hunter22\nlast\n");
  write("/project/out/a-large", "12345678");
  write("/project/out/small", "123");
  keep_job(files_, 1, 1, scratch_ / "kept", {.output_bytes = 24, .file_bytes = 10});
  EXPECT_EQ(read("kept/job-1/rank-0.log"), "first\n(derail has left out 26 bytes here)\nlast\n");
  EXPECT_EQ(read("kept/job-1/files/small"), "123");
  EXPECT_FALSE(has("kept/job-1/files/a-large"));
  EXPECT_EQ(read("kept/job-1/left-out.txt"), "a-large: its 8 bytes are past the limit\n");
}

TEST_F(KeptJobs, ReplaceOnlyAFolderThatWasKeptBefore) {
  write_output(scratch_ / "first/old", "");
  write_output(scratch_ / "second/new", "");
  write_output(scratch_ / "out/hang/notes.txt", "mine");
  EXPECT_EQ(put_beside(scratch_ / "first", scratch_ / "out/hang.json"), scratch_ / "out/hang.2");
  EXPECT_EQ(put_beside(scratch_ / "second", scratch_ / "out/hang.json"), scratch_ / "out/hang.2");
  EXPECT_EQ(read("out/hang/notes.txt"), "mine");
  EXPECT_TRUE(has("out/hang.2/new"));
  EXPECT_FALSE(has("out/hang.2/old"));
}

/// By path: a file's bytes, a link's target, or nothing for a folder.
std::map<std::string, std::string> tree_of(const std::string& folder) {
  std::map<std::string, std::string> tree;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder)) {
    const std::string path = entry.path();
    const bool is_file = !entry.is_symlink() && entry.is_regular_file();
    tree[path] = is_file ? sim::read_rest(sim::open_to_read(path)) : sim::target_if_symlink(path);
  }
  return tree;
}

TEST_F(KeptJobs, WhateverAUserHasDoneInAKeptFolderOutlastsLaterRuns) {
  write_output(scratch_ / "run/job-1/rank-0.log", "output");
  write_output(scratch_ / "run/job-1/files/state.pt", "state");
  for (int seed = 0; seed < 200; ++seed) {
    std::mt19937 random(seed);
    const std::string scenario = scratch_ / fmt::format("out-{}/hang.json", seed);
    std::map<std::string, std::map<std::string, std::string>> changed;
    for (int turn = 0; turn < 4; ++turn) {
      const std::string kept = put_beside(scratch_ / "run", scenario);
      ASSERT_FALSE(changed.contains(kept)) << seed;
      const auto tree = tree_of(kept);
      const std::string path = std::next(tree.begin(), random() % tree.size())->first;
      const bool is_folder = std::filesystem::is_directory(path);
      const auto action = random() % 6;
      if (action == 0) continue;
      if (action == 1) write_output(path + ".notes", "mine");
      if (action == 2) write_output(is_folder ? path + "/derail-kept.txt" : path, "edits");
      if (action == 3) std::filesystem::rename(path, path + "-renamed");
      if (action == 4) std::filesystem::create_directory(path + "-empty");
      if (action == 5) std::filesystem::create_symlink(scratch_ / "run", path + "-link");
      changed[kept] = tree_of(kept);
    }
    put_beside(scratch_ / "run", scenario);
    for (const auto& [folder, tree] : changed) ASSERT_EQ(tree_of(folder), tree) << seed;
    // Those that nobody has changed are replaced.
    EXPECT_EQ(sim::names_in(scratch_ / fmt::format("out-{}", seed)).size(), changed.size() + 1);
  }
}

}  // namespace
}  // namespace derail::props::job
