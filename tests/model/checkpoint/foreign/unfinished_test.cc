// A checkpoint whose files are each whole, but which its writer has not finished.

#include <fmt/format.h>
#include <gmock/gmock.h>

#include "model/checkpoint/foreign/export.h"
#include "sim/storage/disk.h"
#include "sim/world.h"
#include "tests/model/checkpoint/foreign/fixture_copy.h"

namespace derail {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::ElementsAre;
using testing::file_bytes;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

void add_offloaded_tensors(const Copy& copy, const std::string& tag) {
  for (const char* name : {"rank00/0", "rank00/0_exp_avg", "rank01/0", "rank01/0_exp_avg"}) {
    copy.write(fmt::format("{}/offloaded_tensors/{}.tensor.swp", tag, name), "12345678");
  }
}

TEST(Unfinished, OffloadedTensorsThatAreHalfCopiedAreIncomplete) {
  for (const std::string lost : {"", "rank01", "rank01/0_exp_avg.tensor.swp", "cut"}) {
    const Copy copy("deepspeed-tags");
    for (const char* tag : {"epoch_1", "epoch_2", "epoch_10"}) add_offloaded_tensors(copy, tag);
    ASSERT_THAT(complete_steps(copy.inventory()), ElementsAre(1, 2, 10));
    if (lost == "cut") {
      copy.write("epoch_10/offloaded_tensors/rank00/0.tensor.swp", "1234");
    } else {
      fs::remove_all(copy / ("epoch_10/offloaded_tensors/" + lost));
    }
    const Item last = copy.inventory().items.back();
    EXPECT_EQ(last.condition, Condition::incomplete) << lost;
    EXPECT_THAT(last.problem, HasSubstr("epoch_10/offloaded_tensors/rank0")) << lost;
    EXPECT_THAT(copy.prune({1}).removed, ElementsAre("epoch_1")) << lost;
  }
}

TEST(Unfinished, ALoneCheckpointsConfigSaysThatEachRankHasOffloadedTensors) {
  const auto pickled = [](const std::string& text) {
    return fmt::format("X{}{}{}", static_cast<char>(text.size()), std::string(3, '\0'), text);
  };
  for (const std::string section : {"offload_optimizer", "offload_param"}) {
    const Copy copy("deepspeed-legacy");
    for (const char* tag : {"global_step1", "global_step2"}) fs::remove_all(copy / tag);
    // This format has no checksum to mend.
    const std::string state = "global_step10/zero_pp_rank_0_mp_rank_00_model_states.pt";
    std::string bytes = file_bytes(copy / state);
    bytes.insert(bytes.find(pickled("stage")),
                 fmt::format("{}}}{}{}s", pickled(section), pickled("device"), pickled("nvme")));
    copy.write(state, bytes);
    copy.write("global_step10/offloaded_tensors/rank00/0.tensor.swp", "1234");
    EXPECT_EQ(copy.resumable().problem.find("rank01/ has no files") != std::string::npos,
              section == "offload_optimizer");
    copy.write("global_step10/offloaded_tensors/rank01/0.tensor.swp", "1234");
    EXPECT_EQ(copy.resumable().problem, "");
  }
}

TEST(Unfinished, TheTrainersMarkIsBelieved) {
  const Copy copy("huggingface");
  copy.write("checkpoint-10/checkpoint-is-incomplete.txt", "in progress...");
  EXPECT_THAT(copy.resumable().problem, HasSubstr("checkpoint-is-incomplete.txt"));
  const Plan plan = copy.prune({1});
  EXPECT_THAT(plan.removed, ElementsAre("checkpoint-1"));
  EXPECT_EQ(plan.inventory.items.back().condition, Condition::incomplete);
}

TEST(Unfinished, OneThatLacksAKindOfFileTakesNoPlaceAndStays) {
  for (const bool is_begun : {false, true}) {
    const Copy copy("huggingface");
    copy.write("checkpoint-1/loader/at_1.3fa9.state", "position");
    copy.write("checkpoint-2/loader/at_2.c07e.state", "position");
    if (is_begun) copy.write("checkpoint-10/loader/at_10.11d2.state", "");
    const Plan plan = copy.prune({1});
    EXPECT_THAT(plan.removed, ElementsAre("checkpoint-1"));
    EXPECT_THAT(
        plan.inventory.items.back().problem,
        AllOf(HasSubstr("no file like loader/at_2.c07e.state"), HasSubstr("checkpoint-2 has")));
    EXPECT_THAT(copy.prune({1}).removed, IsEmpty());
    // It is no proof of damage.
    EXPECT_EQ(copy.resumable().problem, "");

    copy.write("checkpoint-10/loader/at_10.11d2.state", "position");
    EXPECT_THAT(copy.prune({1}).removed, ElementsAre("checkpoint-2"));
  }
}

TEST(Unfinished, AKindThatFewHaveKeepsItsHolderAndStopsNothingElse) {
  const Copy copy("huggingface");
  copy.add("huggingface/checkpoint-2", "checkpoint-3");
  copy.write("checkpoint-1/model.onnx", "exported");
  copy.write("checkpoint-2/.DS_Store", "icons");
  const Plan plan = copy.prune({1});
  EXPECT_THAT(plan.removed, ElementsAre("checkpoint-2", "checkpoint-3"));
  EXPECT_THAT(plan.decisions.at("checkpoint-1").kept_because,
              ElementsAre("others have no file like model.onnx"));
}

/// Runs `main` on the Trainer's fixture in an object store. Once it has listed the files, a trainer
/// puts other bytes of the same size in the place of `replaced`.
void run_beside_a_new_save(const std::string& replaced, const sim::World::Main& main) {
  const std::string tool = "huggingface";
  sim::World world(/*seed=*/1, sim::Profile::object);
  for (const auto& entry : fs::recursive_directory_iterator(fixture(tool))) {
    if (entry.is_directory()) continue;
    world.disk().plant_file("run/" + entry.path().lexically_relative(fixture(tool)).string(),
                            file_bytes(entry.path()));
  }
  bool is_replaced = false;
  world.disk().on_call([&](const sim::StorageCall& made) {
    if (is_replaced || made.path != "run/checkpoint-10/trainer_state.json") return;
    is_replaced = true;
    std::string bytes = file_bytes(fixture(tool + "/" + replaced));
    bytes.back() ^= 1;
    world.disk().plant_file("run/" + replaced, bytes);
  });
  world.start_process("command", 0, main);
  EXPECT_EQ(world.run().problems(), "");
  EXPECT_TRUE(is_replaced);
}

Plan prune_run(const Env& env) {
  return prune_any_layout(env, "run", {1}, Trust::contents, PruneMode::remove);
}

TEST(Unfinished, OnAnObjectStoreANewSaveOfTheSameSizesIsAChange) {
  run_beside_a_new_save("checkpoint-10/model.safetensors", [](const Env& env) {
    const Plan plan = prune_run(env);
    EXPECT_THAT(plan.error, HasSubstr("checkpoint-10 changed meanwhile"));
    EXPECT_THAT(plan.removed, IsEmpty());
  });
  run_beside_a_new_save("checkpoint-1/model.safetensors", [](const Env& env) {
    const Plan plan = prune_run(env);
    EXPECT_THAT(plan.warnings, ElementsAre(HasSubstr("checkpoint-1 changed meanwhile")));
    EXPECT_THAT(plan.removed, ElementsAre("checkpoint-2"));
  });
}

TEST(Unfinished, AnExportMixesNoTwoSaves) {
  run_beside_a_new_save("checkpoint-10/model.safetensors", [](const Env& env) {
    const auto storage = env.open_storage();
    EXPECT_THROW(export_checkpoint(env, "run", std::nullopt, *storage, "out"), CheckpointGone);
    EXPECT_FALSE(storage->stat("out"));
  });
}

}  // namespace
}  // namespace derail
