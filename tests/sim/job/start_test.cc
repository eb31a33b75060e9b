#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "sim/job/place.h"
#include "sim/job/servers.h"
#include "sim/job/start/family.h"

namespace derail::sim::job {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

SeenPython python(Words arguments, std::optional<std::size_t> parent = {},
                  std::optional<int> rank = {}) {
  SeenPython seen{.program = {{"python"}, std::move(arguments)}, .parent = parent, .rank = rank};
  seen.label = seen.program.arguments[0] + (rank ? std::to_string(*rank) : "");
  seen.is_installed = seen.label.starts_with("/bin/");
  return seen;
}

Family under_torchrun() {
  return {python({"/bin/torchrun", "train.py", "x"}), python({"train.py", "x"}, 0, 1),
          python({"train.py", "x"}, 0, 0)};
}

JobStart start_for(Words command, const Family& family) {
  return start_of({.arguments = std::move(command)}, family);
}

TEST(OnlyStarts, TakesWrappersButNoShell) {
  const Program script{.arguments = {"/bin/tool", "a"}};
  EXPECT_TRUE(only_starts({"tool", "a"}, script));
  EXPECT_TRUE(only_starts({"env", "A=1", "uv", "run", "tool", "a"}, script));
  EXPECT_FALSE(only_starts({"env", "bash", "setup", "tool", "a"}, script));
  EXPECT_FALSE(only_starts({"./setup", "tool", "a"}, script));
  EXPECT_FALSE(only_starts({"./train", "a"}, script));
  EXPECT_FALSE(only_starts({"tool"}, script));
}

TEST(StartOf, LeavesALauncherOut) {
  const JobStart start = start_for({"torchrun", "train.py", "x"}, under_torchrun());
  EXPECT_EQ(start.ranks.size(), 2);
  EXPECT_TRUE(start.is_resizable && start.passes_words_on && !start.parent);
  EXPECT_THAT(start.stand_ins, IsEmpty());
}

TEST(StartOf, DoubtsALauncherThatKeepsTheLastWord) {
  EXPECT_FALSE(start_for({"tool", "x"}, {python({"/bin/tool", "x"}), python({"fit.py"}, 0, 0)})
                   .passes_words_on);
}

TEST(StartOf, RunsAShellInEachJobWithOneStandInForItsLauncher) {
  const JobStart start = start_for({"bash", "run.sh"}, under_torchrun());
  EXPECT_THAT(start.parent.value().arguments, ElementsAre("bash", "run.sh"));
  ASSERT_EQ(start.stand_ins.size(), 1);
  EXPECT_TRUE(start.stand_ins[0].is_launcher);
  EXPECT_THAT(start.stand_ins[0].ranks, ElementsAre(0, 1));
}

TEST(StartOf, KeepsALauncherThatDoesMoreThanStartItsRanks) {
  for (const SeenPython& more : {SeenPython{.is_grandchild = true}, SeenPython{.is_spawned = true},
                                 SeenPython{.written_files = {"/config.json"}}}) {
    Family family = under_torchrun();
    for (SeenPython* rank : {&family[1], &family[2]}) {
      rank->is_grandchild = more.is_grandchild;
      rank->is_spawned = more.is_spawned;
      rank->written_files = more.written_files;
    }
    const JobStart start = start_for({"torchrun", "train.py", "x"}, family);
    EXPECT_EQ(start.parent.value().arguments[0], "/bin/torchrun");
    EXPECT_FALSE(start.is_resizable);
    EXPECT_NE(start.stand_in_of(0), start.stand_in_of(1));
  }
}

TEST(StartOf, LeavesOutALauncherThatOnlyPassesAWrittenFileOn) {
  Family family = under_torchrun();
  for (SeenPython& each : family) each.written_files = {"/made-up-name.py"};
  const JobStart start = start_for({"bash", "run.sh"}, family);
  ASSERT_EQ(start.stand_ins.size(), 1);
  EXPECT_THAT(start.stand_ins[0].ranks, ElementsAre(0, 1));
}

TEST(StartOf, LetsARankStartTheOthers) {
  const JobStart start = start_for(
      {"tool", "fit"}, {python({"/bin/tool", "fit"}, {}, 0), python({"/bin/tool"}, 0, 1)});
  EXPECT_FALSE(start.parent || start.is_resizable);
  EXPECT_EQ(start.stand_in_of(0), nullptr);
  EXPECT_NE(start.stand_in_of(1), nullptr);
}

TEST(Resized, KeepsALaunchersVariablesAndRenumbers) {
  const Program first{
      .arguments = {"a.py", "--local_rank=0"},
      .variables = {{"LOCAL_RANK", "0"}, {"WORLD_SIZE", "8"}, {"MASTER_ADDR", "m"}}};
  const JobStart start = resized({.ranks = {first}}, 3, 1);
  EXPECT_EQ(start.gpus, 3);
  EXPECT_THAT(start.ranks.at(2).arguments, ElementsAre("a.py", "--local_rank=2"));
  EXPECT_EQ(start.ranks[2].variables,
            (Variables{{"LOCAL_RANK", "2"}, {"WORLD_SIZE", "3"}, {"MASTER_ADDR", "m"}}));
}

TEST(Resized, NumbersTheRanksWithinEachMachine) {
  const JobStart start = resized({.ranks = {{.arguments = {"a.py", "--local-rank=0"}}}}, 6, 2);
  EXPECT_EQ(start.gpus, 3);
  EXPECT_THAT(start.ranks.at(4).arguments, ElementsAre("a.py", "--local-rank=1"));
  EXPECT_THAT(start.ranks[4].variables,
              ::testing::IsSupersetOf(Variables{{"RANK", "4"},
                                                {"WORLD_SIZE", "6"},
                                                {"LOCAL_RANK", "1"},
                                                {"LOCAL_WORLD_SIZE", "3"},
                                                {"GROUP_RANK", "1"},
                                                {"GROUP_WORLD_SIZE", "2"}}));
  EXPECT_EQ(machines_for(6, 4), 3);
  EXPECT_EQ(machines_for(1, 4), 1);
}

TEST(Resized, GivesEvenOnePlainProcessTorchrunsVariables) {
  const JobStart start = resized({.ranks = {{}}}, 1, 1);
  EXPECT_EQ(start.ranks[0].variables.at("RANK"), "0");
  EXPECT_EQ(start.ranks[0].variables.at("WORLD_SIZE"), "1");
}

TEST(HashSeed, DiffersBetweenNeighboursAndJobsUnlessItIsGiven) {
  for (int rank = 0; rank < 5; ++rank) {
    for (int job = 1; job < 5; ++job) {
      EXPECT_NE(hash_seed({}, rank, job), hash_seed({}, rank + 1, job));
      EXPECT_NE(hash_seed({}, rank, job), hash_seed({}, rank, job + 1));
      EXPECT_EQ(hash_seed({.variables = {{"PYTHONHASHSEED", "7"}}}, rank, job), "7");
    }
  }
}

TEST(PlaceOf, PointsIntoTheJobsOwnInstalledPackage) {
  const std::string stack =
      "  File \"/lib/torch/serialization.py\", line 3 in save\n"
      "  File \"/lib/tool/loop.py\", line 2 in fit\n"
      "  File \"/bin/tool\", line 1 in <module>\n";
  const CodeFolders folders{{"/lib/"}, "/derail/", "/home/", {"/lib/tool/"}};
  EXPECT_EQ(place_of(stack, folders).line, "tool/loop.py:2 save");
}

}  // namespace
}  // namespace derail::sim::job
