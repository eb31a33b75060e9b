// A damaged checkpoint is seen, and takes the place of no other.

#include <fmt/format.h>
#include <gmock/gmock.h>

#include "model/checkpoint/foreign/pickle.h"
#include "model/checkpoint/foreign/python_json.h"
#include "tests/model/checkpoint/foreign/fixture_copy.h"
#include "tests/support/fuzz.h"

namespace derail {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using testing::file_bytes;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

/// All fixtures with several checkpoints, so that a new one is covered too.
std::vector<std::string> other_tools() {
  std::vector<std::string> names;
  for (const auto& entry : fs::directory_iterator(fixture(""))) {
    const std::string name = entry.path().filename();
    if (entry.is_directory() && !name.starts_with("derail")) names.push_back(name);
  }
  std::ranges::sort(names);
  return names;
}

/// As paths from `root`.
std::vector<std::string> files_in(const std::string& path, const std::string& root) {
  if (!fs::is_directory(path)) return {fs::relative(path, root)};
  std::vector<std::string> names;
  for (const auto& entry : fs::recursive_directory_iterator(path)) {
    if (!entry.is_directory()) names.push_back(fs::relative(entry.path(), root));
  }
  return names;
}

class EachFixture : public ::testing::TestWithParam<std::string> {};

INSTANTIATE_TEST_SUITE_P(Damage, EachFixture, ::testing::ValuesIn(other_tools()),
                         [](const auto& tool) {
                           std::string name = tool.param;
                           std::ranges::replace(name, '-', '_');
                           return name;
                         });

TEST_P(EachFixture, HealthySurplusGoes) {
  const Copy copy(GetParam());
  const Plan plan = copy.prune({1});
  EXPECT_EQ(plan.error, "");
  const std::vector<Step> left =
      GetParam() == "torchtitan-last-save" ? std::vector<Step>{2, 10} : std::vector<Step>{10};
  EXPECT_EQ(complete_steps(copy.inventory()), left);
  EXPECT_EQ(copy.inventory().items.size(), left.size());
}

TEST_P(EachFixture, WithAnyFileOfTheNewestRemovedEmptiedOrCutTheOneBeforeStays) {
  const std::string root = fixture(GetParam());
  const Inventory sound = take_inventory(standalone_env(root), root);
  ASSERT_THAT(complete_steps(sound), ElementsAre(1, 2, 10));
  for (const std::string& name : files_in(sound.items[2].info.path, root)) {
    const auto size = static_cast<std::int64_t>(fs::file_size(fs::path(root) / name));
    // -1 removes it. 1261 is the end of a tensor in a .distcp file.
    for (const std::int64_t left : {std::int64_t{-1}, {0}, {1}, {1261}, size / 2, size - 1}) {
      if (left >= size) continue;
      // Orbax reads nothing of the first. docs/ckpt-layouts.md names the second as unseen.
      if (name.ends_with("commit_success.txt") && left >= 0) continue;
      if (name.find("/d/") != std::string::npos && left != 0) continue;
      // Only a newline is lost.
      if (left == size - 1 && name.ends_with(".json") &&
          file_bytes(fs::path(root) / name).ends_with('\n'))
        continue;
      SCOPED_TRACE(fmt::format("{} with {} bytes left", name, left));
      const Copy copy(GetParam());
      if (left < 0) {
        fs::remove(copy / name);
      } else {
        fs::resize_file(copy / name, left);
      }
      EXPECT_THAT(copy.prune({1}).removed, ElementsAre(sound.items[0].name));
      for (const std::string& kept : files_in(sound.items[1].info.path, root)) {
        ASSERT_TRUE(fs::exists(copy / kept));
        EXPECT_EQ(file_bytes(copy / kept), file_bytes(fs::path(root) / kept));
      }
    }
  }
}

TEST(Damage, AFlippedBitTakesNoPlaceUnlessTheDataAreSkipped) {
  const Copy copy("huggingface");
  std::string bytes = file_bytes(copy / "checkpoint-10/optimizer.pt");
  bytes[bytes.find("param_groups")] ^= 1;
  copy.write("checkpoint-10/optimizer.pt", bytes);
  EXPECT_THAT(copy.prune({1}, Trust::structure, PruneMode::dry_run).removed,
              ElementsAre("checkpoint-1", "checkpoint-2"));
  const Plan plan = copy.prune({1});
  EXPECT_THAT(plan.removed, ElementsAre("checkpoint-1"));
  EXPECT_EQ(plan.inventory.items[2].condition, Condition::damaged);
  EXPECT_THAT(plan.inventory.items[2].problem, HasSubstr("CRC-32"));
}

TEST(Damage, ABarePickleMustEndAsOneDoes) {
  const Copy copy("deepspeed-legacy");
  const std::string name = "global_step10/zero_pp_rank_1_mp_rank_00_optim_states.pt";
  // A power loss has left too little to show which format it was.
  copy.write(name, file_bytes(copy / name).substr(0, 6) + std::string(100, '\0'));
  EXPECT_THAT(complete_steps(copy.inventory()), ElementsAre(1, 2));
  copy.write(name, "\x80\x02}.");
  EXPECT_THAT(complete_steps(copy.inventory()), ElementsAre(1, 2, 10));
}

TEST(Damage, ADamagedBestMakesRoomForTheNextBest) {
  const Copy copy("tzrec");
  copy.write("train_eval_result_v2.txt", R"({"global_step": 1, "auc": 0.8}
{"global_step": 2, "auc": 0.9})");
  std::string bytes = file_bytes(copy / "model.ckpt-2/model/__0_0.distcp");
  bytes[bytes.find("rebuild_tensor")] ^= 1;
  copy.write("model.ckpt-2/model/__0_0.distcp", bytes);
  EXPECT_THAT(copy.prune({1, ExporterType::best, "auc"}).removed, IsEmpty());
}

TEST(Damage, WhatSiblingsHaveIsMissedInAnyOfThem) {
  for (const std::string folder : {"checkpoint-1/", "checkpoint-2/", "checkpoint-10/"}) {
    for (const char* name : {"model.safetensors", "optimizer.pt", "scheduler.pt", "rng_state_0.pth",
                             "rng_state_1.pth"}) {
      const Copy copy("huggingface-eval");
      fs::remove(copy / (folder + name));
      for (const Verified& verified : copy.verify().checkpoints) {
        if (verified.item.name + '/' != folder) {
          EXPECT_EQ(verified.soundness, Soundness::whole) << folder << name;
          continue;
        }
        EXPECT_EQ(verified.item.condition, Condition::damaged);
        EXPECT_THAT(verified.checks.problems,
                    ElementsAre(HasSubstr(folder + name + " is missing")));
      }
    }
  }
}

TEST(Damage, AModelsConfigIsMissedIfASiblingHasIt) {
  const Copy copy("huggingface");
  for (const char* name : {"checkpoint-1/config.json", "checkpoint-2/config.json"}) {
    copy.write(name, "{}");
  }
  EXPECT_THAT(copy.prune({1}).removed, ElementsAre("checkpoint-1"));
}

TEST(Damage, ARunThatGoesOnWithFewerRanksIsWhole) {
  const Copy trainer("huggingface-eval");
  fs::remove_all(trainer / "checkpoint-10");
  trainer.add("huggingface/checkpoint-10", "checkpoint-10");
  EXPECT_THAT(complete_steps(trainer.inventory()), ElementsAre(1, 2, 10));

  const Copy accelerate("accelerate/checkpoints");
  fs::remove(accelerate / "checkpoint_2/random_states_1.pkl");
  fs::remove(accelerate / "checkpoint_10/random_states_1.pkl");
  EXPECT_THAT(complete_steps(accelerate.inventory()), ElementsAre(1, 2, 10));
}

TEST(Damage, TwoThatLackTheFirstRankAreNoSmallerWorld) {
  const Copy copy("accelerate/checkpoints");
  fs::remove(copy / "checkpoint_2/random_states_0.pkl");
  fs::remove(copy / "checkpoint_10/random_states_0.pkl");
  EXPECT_THAT(complete_steps(copy.inventory()), ElementsAre(1));
}

TEST(Damage, AScriptsOwnStateIsMissedButNotAFileThatSomeoneAdded) {
  const Copy copy("huggingface");
  copy.write("checkpoint-1/eval.json", "{}");
  copy.write("checkpoint-2/eval.json", "{}");
  copy.write("checkpoint-2/vocabulary.bin", "raw bytes");
  copy.add("verl/global_step_1/data.pt", "checkpoint-2/ema.pt");
  EXPECT_THAT(complete_steps(copy.inventory()), ElementsAre(1, 2, 10));
  copy.add("verl/global_step_1/data.pt", "checkpoint-1/ema.pt");
  EXPECT_THAT(copy.resumable().problem, HasSubstr("checkpoint-10/ema.pt is missing"));
}

TEST(Damage, ATrainersStateMayBeOfAnySize) {
  const Copy copy("huggingface");
  const std::string entry = fmt::format(R"({{"step": 1, "text": "{:1000}"}},)", "");
  std::string state = R"({"log_history": [)";
  while (state.size() <= 65 << 20) state += entry;
  copy.write("checkpoint-10/trainer_state.json", state + R"({"step": 1, "eval_auc": 1}]})");
  EXPECT_THAT(copy.prune({1, ExporterType::best, "auc"}).removed, ElementsAre("checkpoint-2"));
}

TEST(Damage, JsonMayHaveAMarkButNoZerosOrDeepNesting) {
  const testing::Scratch scratch;
  const auto problem = [&](const std::string& text) {
    const std::string path = scratch.write("file.json", text);
    return problem_of([&] { scan_python_json(*storage_for(path)(), path); });
  };
  EXPECT_EQ(problem("\xEF\xBB\xBF{\"a\": [NaN, -Infinity],\r\n\"a\": 1}\r\n"), "");
  EXPECT_THAT(problem(std::string("{}\0\0", 4)), HasSubstr("Zeros follow"));
  EXPECT_THAT(problem(std::string(100000, '[')), HasSubstr("nested deeper"));
}

TEST(Damage, APickleThatIsCutAnywhereIsRefusedAndNoneCrashesTheScanner) {
  const std::string whole = file_bytes(fixture("torchtitan/step-1/.metadata"));
  const auto problem = [](std::string_view bytes) {
    return problem_of([&] { scan_pickle(bytes, "file", [](auto, const auto&) {}); });
  };
  EXPECT_EQ(problem(whole), "");
  for (std::size_t size = 0; size < whole.size(); ++size) {
    EXPECT_EQ(problem(whole.substr(0, size)), "file: it is not a whole pickle") << size;
  }
  for (const std::string& bytes : testing::mutations(whole, 500)) problem(bytes);
}

}  // namespace
}  // namespace derail
