#include "sim/job/disk_mirror.h"

#include <fmt/format.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <map>
#include <random>
#include <set>

#include "sim/strategy/strategies.h"
#include "tests/support/scratch.h"

namespace derail::sim::job {
namespace {

namespace fs = std::filesystem;
using Listing = std::map<std::string, std::string>;

struct MirroredDirectory {
  TemporaryDirectory scratch{"mirror"};
  JobFolders folders{.scratch = scratch.path(), .named = "/out"};
  RunFiles files{folders};
  DiskMirror mirror{files};

  MirroredDirectory() {
    files.layer().make_way("/out");
    mirror.copied("/out");
  }
  std::string real(const std::string& name) const { return files.layer().real("/out/" + name); }

  void write(const std::string& name, const std::string& text,
             std::ios::openmode mode = std::ios::trunc) {
    std::ofstream(real(name), mode) << text;
    mirror.changed("/out/" + name);
  }
  void rename(const std::string& from, const std::string& to) {
    std::error_code error;
    fs::rename(real(from), real(to), error);
    if (!error) mirror.renamed("/out/" + from, "/out/" + to);
  }
  Listing listing() const {
    Listing found;
    for (const auto& entry : fs::recursive_directory_iterator(real(""))) {
      found[entry.path().lexically_relative(real(""))] =
          entry.is_directory() ? "/" : testing::file_bytes(entry.path());
    }
    return found;
  }
  Listing after_power_loss(std::uint64_t seed) {
    Choices choices(random_strategy(seed));
    mirror.lose_power(choices);
    return listing();
  }
};

std::set<std::string> states_of_a_save(bool syncs_file, bool syncs_directory) {
  std::set<std::string> states;
  for (int seed = 0; seed < 100; ++seed) {
    MirroredDirectory out;
    out.write("state", "old");
    out.mirror.synced_all();
    out.write("draft", "new!");
    if (syncs_file) out.mirror.synced("/out/draft");
    out.rename("draft", "state");
    if (syncs_directory) out.mirror.synced("/out");
    states.insert(out.after_power_loss(seed).at("state"));
  }
  return states;
}

TEST(DiskMirror, ASaveNeedsBothFsyncs) {
  EXPECT_THAT(states_of_a_save(true, true), ::testing::ElementsAre("new!"));
  EXPECT_THAT(states_of_a_save(true, false), ::testing::ElementsAre("new!", "old"));
  EXPECT_THAT(states_of_a_save(false, true), ::testing::Contains(""));
}

TEST(DiskMirror, WhatComesFromElsewhereReplacesTheOldFileWhole) {
  std::set<std::string> states;
  for (int seed = 0; seed < 50; ++seed) {
    MirroredDirectory out;
    out.write("state", "old");
    out.mirror.synced_all();
    std::ofstream(out.real("state")) << "new!";
    out.mirror.renamed("", "/out/state");
    states.insert(out.after_power_loss(seed).at("state"));
  }
  EXPECT_THAT(states, ::testing::ElementsAre("new!", "old"));
}

TEST(DiskMirror, TheCopyOfAFileOfTheUsersIsDurable) {
  std::set<std::string> states;
  for (int seed = 0; seed < 50; ++seed) {
    MirroredDirectory out;
    std::ofstream(out.real("log")) << "mine";
    out.mirror.copied("/out/log");
    out.write("log", "+", std::ios::app);
    states.insert(out.after_power_loss(seed).at("log").substr(0, 4));
  }
  EXPECT_THAT(states, ::testing::ElementsAre("mine"));
}

TEST(DiskMirror, AfterAnyChangesAndASyncAPowerLossChangesNothing) {
  for (int seed = 0; seed < 100; ++seed) {
    std::mt19937 random(seed);
    const auto any_path = [&] {
      const std::string name(1, "abc"[random() % 3]);
      return random() % 2 == 0 ? name : fmt::format("{}/{}", "abc"[random() % 3], name);
    };
    MirroredDirectory out;
    for (int step = 0; step < 40; ++step) {
      const std::string path = any_path();
      const std::string text(random() % 5, static_cast<char>('0' + step));
      std::error_code ignored;
      switch (random() % 6) {
        case 0:
          fs::create_directory(out.real(path), ignored);
          break;
        case 1:
          fs::remove(out.real(path), ignored);
          break;
        case 2:
          fs::create_hard_link(out.real(any_path()), out.real(path), ignored);
          break;
        case 3:
          out.rename(any_path(), path);
          break;
        default:
          out.write(path, text, std::array{std::ios::app, std::ios::in, std::ios::trunc}[step % 3]);
      }
      out.mirror.changed("/out/" + path);
    }
    const Listing before = out.listing();
    out.mirror.synced_all();
    ASSERT_EQ(out.after_power_loss(seed), before) << "seed " << seed;
  }
}

}  // namespace
}  // namespace derail::sim::job
