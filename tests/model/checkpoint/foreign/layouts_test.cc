#include <fmt/format.h>
#include <gmock/gmock.h>

#include <filesystem>

#include "model/env/files.h"
#include "sim/storage/disk.h"
#include "sim/world.h"
#include "tests/model/checkpoint/foreign/fixture_copy.h"
#include "tests/support/fuzz.h"

namespace derail {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using testing::file_bytes;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

struct Tool {
  std::string name;
  /// The name of a checkpoint, with {} for its step.
  std::string pattern;
  /// A file of each checkpoint that its tool writes last, and one that holds data.
  std::string last_file;
  std::string data_file;

  std::string layout() const { return name.substr(0, name.find('-')); }
  std::string source() const { return name == "accelerate" ? "accelerate/checkpoints" : name; }
  friend void PrintTo(const Tool& tool, std::ostream* out) { *out << tool.name; }
};

class EachTool : public ::testing::TestWithParam<Tool> {
 protected:
  std::string name_of(Step step) const {
    return fmt::format(fmt::runtime(GetParam().pattern), step);
  }
  Copy copy_{GetParam().source()};
};

INSTANTIATE_TEST_SUITE_P(
    Layouts, EachTool,
    ::testing::Values(
        Tool{"tzrec", "model.ckpt-{}", "optimizer/.metadata", "model/__0_0.distcp"},
        Tool{"torchtitan", "step-{}", ".metadata", "__0_0.distcp"},
        Tool{"huggingface", "checkpoint-{}", "trainer_state.json", "model.safetensors"},
        Tool{"deepspeed", "global_step{}", "zero_pp_rank_1_mp_rank_00_optim_states.pt",
             "zero_pp_rank_0_mp_rank_00_model_states.pt"},
        Tool{"deepspeed-tags", "epoch_{}", "zero_pp_rank_1_mp_rank_00_optim_states.pt",
             "zero_pp_rank_0_mp_rank_00_optim_states.pt"},
        Tool{"deepspeed-legacy", "global_step{}", "zero_pp_rank_1_mp_rank_00_optim_states.pt",
             "zero_pp_rank_0_mp_rank_00_model_states.pt"},
        Tool{"orbax", "{}", "commit_success.txt", "default/manifest.ocdbt"},
        Tool{"accelerate", "checkpoint_{}", "random_states_1.pkl", "optimizer.bin"},
        Tool{"megatron", "iter_{:07}", "mp_rank_01/distrib_optim.pt",
             "mp_rank_00/model_optim_rng.pt"},
        Tool{"megatron-dist", "iter_{:07}", "metadata.json", "__0_0.distcp"},
        Tool{"verl", "global_step_{}", "data.pt", "actor/optim_world_size_2_rank_1.pt"}),
    [](const auto& tool) {
      std::string name = tool.param.name;
      std::ranges::replace(name, '-', '_');
      return name;
    });

TEST_P(EachTool, IsRecognisedAndWhole) {
  const Verification verification = copy_.verify();
  ASSERT_EQ(verification.checkpoints.size(), 3);
  for (const Verified& verified : verification.checkpoints) {
    EXPECT_EQ(to_string(verified.item.layout), GetParam().layout());
    EXPECT_EQ(verified.soundness, Soundness::whole) << verified.checks.problems.at(0);
    EXPECT_FALSE(verified.checks.methods.empty());
  }
  EXPECT_THAT(verification.problems, IsEmpty());
  EXPECT_EQ(copy_.resumable().step, 10);
  EXPECT_EQ(copy_.resumable().problem, "");
}

TEST_P(EachTool, IsPrunedByStepAndNotByText) {
  EXPECT_THAT(copy_.prune({2}, Trust::contents, PruneMode::dry_run).removed,
              ElementsAre(name_of(1)));
  EXPECT_TRUE(fs::exists(copy_ / name_of(1)));
  EXPECT_THAT(copy_.prune({2}).removed, ElementsAre(name_of(1)));
  EXPECT_THAT(complete_steps(copy_.inventory()), ElementsAre(2, 10));
  EXPECT_EQ(copy_.inventory().items.size(), 2);
}

TEST_P(EachTool, ASaveInProgressIsNeitherCountedNorRemoved) {
  fs::remove(copy_ / name_of(10) + "/" + GetParam().last_file);
  const Plan plan = copy_.prune({1});
  EXPECT_THAT(plan.removed, ElementsAre(name_of(1)));
  EXPECT_THAT(plan.inventory.items.back().problem, HasSubstr(GetParam().last_file));
  EXPECT_THAT(copy_.prune({1}, Trust::names).removed, ElementsAre(name_of(2)));
}

TEST_P(EachTool, ATruncatedFileIsNamed) {
  const std::string path = copy_ / name_of(10) + "/" + GetParam().data_file;
  fs::resize_file(path, fs::file_size(path) - 1);
  const Verified last = copy_.verify().checkpoints.back();
  EXPECT_EQ(last.soundness, Soundness::damaged);
  EXPECT_THAT(last.checks.problems, ::testing::Contains(HasSubstr(path)));
  EXPECT_THAT(copy_.resumable().problem, HasSubstr(path));
}

TEST_P(EachTool, DamagedFilesNeverCrashIt) {
  int found = 0;
  for (const std::string& file : {GetParam().last_file, GetParam().data_file}) {
    const std::string name = name_of(10) + "/" + file;
    const std::string sample = file_bytes(copy_ / name);
    for (const std::string& bytes : testing::mutations(sample, 100)) {
      copy_.write(name, bytes);
      found += copy_.resumable().problem.empty() ? 0 : 1;
    }
    copy_.write(name, sample);
  }
  EXPECT_GT(found, 20);
}

/// The fixture on simulated storage, with nothing synced, as its tool leaves it.
void write_unsynced(Storage& storage, const std::string& tool) {
  FileSystem* system = storage.file_system();
  if (system != nullptr) system->make_directory("run");
  std::set<fs::path> paths;
  for (const auto& entry : fs::recursive_directory_iterator(fixture(tool)))
    paths.insert(entry.path());
  for (const fs::path& path : paths) {
    const std::string target = "run/" + path.lexically_relative(fixture(tool)).string();
    if (fs::is_directory(path)) {
      if (system != nullptr) system->make_directory(target);
      continue;
    }
    const auto writer = storage.create(target);
    write_all(*writer, file_bytes(path));
    writer->close();
  }
  if (system != nullptr) system->sync(".");
}

TEST_P(EachTool, PowerLossDuringAPruneLeavesTheNewestAndNoRemnantThatLooksWhole) {
  for (const sim::Profile profile : {sim::Profile::posix, sim::Profile::object}) {
    for (int nth = 1;; ++nth) {
      const sim::Fault loss{.effect = sim::Effect::power_loss,
                            .task = "prune",
                            .call = profile == sim::Profile::posix ? "unlink" : "delete",
                            .nth = nth};
      sim::World world(nth, profile, {loss});
      write_unsynced(*world.disk().connect(0), GetParam().source());
      world.start_process("prune", 0, [](const Env& env) {
        prune_any_layout(env, "run", {1}, Trust::contents, PruneMode::remove);
      });
      const bool finished = world.run().all_returned();
      world.start_process("verify", 0, [&](const Env& env) {
        const Verification verification = verify_directory(env, "run");
        for (const Verified& verified : verification.checkpoints) {
          EXPECT_EQ(verified.item.is_complete(), verified.soundness == Soundness::whole)
              << verified.item.name << " at " << nth;
        }
        EXPECT_EQ(check_resumable(env, "run").step, 10);
        EXPECT_EQ(check_resumable(env, "run").problem, "") << nth;
      });
      ASSERT_EQ(world.run().problems(), "");
      if (!finished) continue;
      EXPECT_GT(nth, 2);
      break;
    }
  }
}

TEST(Layouts, AFlippedBitInAZipIsFound) {
  const Copy copy("torchtitan");
  std::string bytes = file_bytes(copy / "step-2/__0_0.distcp");
  bytes[bytes.find("rebuild_tensor")] ^= 1;
  copy.write("step-2/__0_0.distcp", bytes);
  EXPECT_THAT(copy.verify().checkpoints[1].checks.problems, ElementsAre(HasSubstr("CRC-32")));
}

TEST(Layouts, AMissingDataFileOfDcpIsFound) {
  const Copy copy("torchtitan");
  fs::remove(copy / "step-10/__0_0.distcp");
  EXPECT_THAT(copy.resumable().problem, HasSubstr("__0_0.distcp is missing"));
}

TEST(Layouts, TzrecBetweenItsTwoFoldersIsIncomplete) {
  const Copy copy("tzrec");
  fs::remove_all(copy / "model.ckpt-10/optimizer");
  EXPECT_THAT(complete_steps(copy.inventory()), ElementsAre(1, 2));
  EXPECT_THAT(copy.resumable().problem, HasSubstr("would take model.ckpt-10"));
}

TEST(Layouts, TheBestByTheEvalFileStays) {
  const Copy copy("tzrec");
  const Plan plan = copy.prune({1, ExporterType::best, "auc"});
  EXPECT_THAT(plan.removed, ElementsAre("model.ckpt-2"));
  EXPECT_THAT(plan.decisions.at("model.ckpt-1").kept_because, ElementsAre("best"));
  EXPECT_EQ(plan.decisions.at("model.ckpt-1").score, 0.9);
}

TEST(Layouts, ATornEvalLineOrAnUnknownMetricRemovesNothing) {
  const Copy copy("tzrec");
  EXPECT_THROW(copy.prune({1, ExporterType::best, "acu"}), UsageError);
  copy.write("train_eval_result_v2.txt",
             "{\"global_step\": 1, \"auc\": 0.5}\n{\"global_step\": 2, \"au");
  EXPECT_THAT(copy.prune({1, ExporterType::best, "auc"}).error, HasSubstr("torn"));
  EXPECT_THAT(complete_steps(copy.inventory()), ElementsAre(1, 2, 10));
}

TEST(Layouts, TheTrainersOwnResultsAndBestCount) {
  const Copy copy("huggingface");
  copy.write(
      "checkpoint-10/trainer_state.json",
      R"({"best_model_checkpoint": "elsewhere/checkpoint-1", "note": "NaN \" NaN", "log_history": [
                 {"step": 1, "eval_loss": NaN}, {"step": 2, "eval_loss": 0.5}, {"step": 10, "eval_loss": 0.7}]})");
  EXPECT_THAT(copy.prune({1, ExporterType::best, "eval_loss", false}).removed, IsEmpty());
  EXPECT_THAT(copy.prune({1}).removed, ElementsAre("checkpoint-2"));
}

TEST(Layouts, WhatDeepSpeedsLatestNamesStays) {
  const Copy copy("deepspeed");
  copy.write("latest", "\xEF\xBB\xBFglobal_step1\r\n");
  EXPECT_THAT(copy.prune({1}).removed, ElementsAre("global_step2"));
  EXPECT_EQ(copy.resumable().step, 1);
  copy.write("latest", "global_step2");
  EXPECT_THAT(copy.verify().problems, ElementsAre(HasSubstr("which is not there")));
  copy.write("latest", "");
  EXPECT_THAT(copy.resumable().problem, HasSubstr("latest is empty"));
}

TEST(Layouts, LookAlikesAndWhatSymlinksPointToAreLeftAlone) {
  const Copy copy("torchtitan");
  for (const char* name :
       {"step-best", "step-3-old", "step--1", "2024", "7.orbax-checkpoint-tmp-0", "kept"}) {
    copy.write(std::string(name) + "/.metadata", "x");
  }
  fs::create_directory_symlink("kept", copy / "step-0");
  fs::create_directory_symlink("../kept", copy / "step-1/link");
  EXPECT_THAT(copy.prune({1}, Trust::names).removed, ElementsAre("step-1", "step-2"));
  EXPECT_EQ(std::distance(fs::directory_iterator(copy / "."), {}), 8);
  EXPECT_TRUE(fs::exists(copy / "kept/.metadata"));
}

TEST(Layouts, OneCheckpointCanBeGivenByItself) {
  for (const char* name :
       {"deepspeed/global_step2/", "deepspeed-tags/epoch_2", "orbax/2",
        "lightning/epoch=0-step=2.ckpt", "accelerate/checkpoints/checkpoint_2"}) {
    const std::string path = fixture(name);
    EXPECT_THAT(complete_steps(take_inventory(standalone_env(path), path)), ElementsAre(2)) << name;
  }
}

TEST(Layouts, AcceleratesOwnFolderIsFoundInTheProjects) {
  const Copy copy("accelerate");
  EXPECT_THAT(copy.prune({2}).removed, ElementsAre("checkpoint_1"));
  EXPECT_FALSE(fs::exists(copy / "checkpoints/checkpoint_1"));
}

TEST(Layouts, AccelerateIsKnownByItsFilesUnderOtherNames) {
  for (const std::string prefix : {"checkpoint-", "step_", "step-"}) {
    const Copy copy("accelerate/checkpoints");
    for (const std::string step : {"1", "2", "10"}) {
      fs::rename(copy / ("checkpoint_" + step), copy / (prefix + step));
    }
    fs::create_directory(copy / "logs");
    EXPECT_THAT(copy.inventory().layouts(), ElementsAre(Origin::accelerate));
    EXPECT_THAT(copy.inventory().other_entries, ElementsAre("logs/"));
    EXPECT_THAT(copy.prune({2}).removed, ElementsAre(prefix + "1"));
  }
}

TEST(Layouts, LightningsFilesArePrunedButNotItsLastOrAnotherRuns) {
  const Copy copy("lightning");
  for (const char* name : {"last.ckpt", "epoch=0-step=1-v1.ckpt", "fold3.ckpt", "fold4.ckpt"}) {
    copy.add("lightning/epoch=0-step=1.ckpt", name);
  }
  copy.add("verl/global_step_1/data.pt", "epoch=0-step=0.ckpt");
  EXPECT_EQ(copy.resumable().step, 1);
  EXPECT_THAT(copy.prune({1}).removed, ElementsAre("epoch=0-step=2.ckpt"))
      << "last.ckpt names step 1 as the best";
  fs::remove(copy / "last.ckpt");
  EXPECT_EQ(copy.resumable().step, 10);
}

TEST(Layouts, DeepSpeedTagsThatAreNoSeriesStay) {
  const Copy copy("deepspeed-tags");
  for (const std::string name : {"best", "seed_3", "7", "epoch_1.bak"}) {
    copy.add("deepspeed-tags/epoch_1", name);
  }
  for (const std::string name : {"seed_4", "8", "epoch_2.bak"})
    copy.add("deepspeed-tags/epoch_2", name);
  EXPECT_THAT(copy.prune({1}).removed, ElementsAre("epoch_1", "epoch_2"));
}

TEST(Layouts, WhatMegatronsTrackerNamesStaysAndIsResumedFrom) {
  const Copy copy("megatron");
  copy.write("latest_checkpointed_iteration.txt",
             "\xEF\xBB\xBF"
             "1\r\n");
  EXPECT_THAT(copy.prune({1}).removed, ElementsAre("iter_0000002"));
  EXPECT_EQ(copy.resumable().step, 1);
  copy.write("latest_checkpointed_iteration.txt", "2");
  EXPECT_THAT(copy.verify().problems, ElementsAre(HasSubstr("which is not there")));
}

TEST(Layouts, DeepSpeedInsideATrainersCheckpointIsJudgedToo) {
  const Copy copy("huggingface");
  for (const std::string step : {"1", "2", "10"}) {
    const std::string folder = "checkpoint-" + step;
    fs::remove(copy / (folder + "/optimizer.pt"));
    copy.add("deepspeed/global_step2", folder + "/global_step" + step);
    copy.write(folder + "/latest", "global_step" + step);
  }
  const std::string itself = copy / "checkpoint-2";
  EXPECT_THAT(take_inventory(standalone_env(itself), itself).layouts(),
              ElementsAre(Origin::huggingface));
  fs::remove(copy / "checkpoint-10/model.safetensors");
  EXPECT_THAT(copy.resumable().problem, HasSubstr("model.safetensors is missing"));
  copy.add("huggingface/checkpoint-10/model.safetensors", "checkpoint-10/model.safetensors");
  fs::remove(copy / "checkpoint-10/global_step10/zero_pp_rank_1_mp_rank_00_optim_states.pt");
  EXPECT_THAT(copy.prune({1}).removed, ElementsAre("checkpoint-1"));
}

}  // namespace
}  // namespace derail
