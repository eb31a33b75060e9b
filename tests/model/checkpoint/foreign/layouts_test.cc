// Each fixture was written by the tool itself, at steps 1, 2 and 10.

#include <gmock/gmock.h>

#include <filesystem>

#include "model/backends/storage_for.h"
#include "model/checkpoint/foreign/prune.h"
#include "model/checkpoint/foreign/verify.h"
#include "model/env/files.h"
#include "sim/storage/disk.h"
#include "sim/world.h"
#include "tests/support/fuzz.h"
#include "tests/support/paths.h"
#include "tests/support/scratch.h"

namespace derail {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using testing::file_bytes;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

std::string fixture(const std::string& tool) {
  return testing::source_path("fixtures/checkpoints/" + tool);
}

/// A fixture that a test may change.
class Copy {
 public:
  explicit Copy(const std::string& tool) {
    fs::copy(fixture(tool), scratch_.path(), fs::copy_options::recursive);
  }

  std::string operator/(const std::string& name) const { return scratch_ / name; }
  void write(const std::string& name, std::string_view bytes) const { scratch_.write(name, bytes); }
  Inventory inventory() const { return take_inventory(env_, scratch_.path()); }
  Verification verify() const { return verify_directory(env_, scratch_.path()); }
  Resumable resumable() const { return check_resumable(env_, scratch_.path()); }
  Plan prune(const RetentionPolicy& policy, Trust trust = Trust::contents,
             PruneMode mode = PruneMode::remove) const {
    return prune_any_layout(env_, scratch_.path(), policy, trust, mode);
  }

 private:
  testing::Scratch scratch_;
  Env env_ = standalone_env(scratch_.path());
};

std::vector<Step> complete_steps(const Inventory& inventory) {
  std::vector<Step> steps;
  for (const Item& item : inventory.items) {
    if (item.is_complete()) steps.push_back(item.info.step);
  }
  return steps;
}

struct Tool {
  std::string name;
  std::string prefix;
  /// A file of each checkpoint that its tool writes last, and one that holds data.
  std::string last_file;
  std::string data_file;

  friend void PrintTo(const Tool& tool, std::ostream* out) { *out << tool.name; }
};

class EachTool : public ::testing::TestWithParam<Tool> {
 protected:
  std::string name_of(Step step) const { return GetParam().prefix + std::to_string(step); }
  Copy copy_{GetParam().name};
};

INSTANTIATE_TEST_SUITE_P(
    Layouts, EachTool,
    ::testing::Values(Tool{"tzrec", "model.ckpt-", "optimizer/.metadata", "model/__0_0.distcp"},
                      Tool{"torchtitan", "step-", ".metadata", "__0_0.distcp"},
                      Tool{"huggingface", "checkpoint-", "trainer_state.json", "model.safetensors"},
                      Tool{"deepspeed", "global_step", "zero_pp_rank_1_mp_rank_00_optim_states.pt",
                           "zero_pp_rank_0_mp_rank_00_model_states.pt"},
                      Tool{"orbax", "", "commit_success.txt", "default/manifest.ocdbt"}),
    [](const auto& tool) { return tool.param.name; });

TEST_P(EachTool, IsRecognisedAndWhole) {
  const Verification verification = copy_.verify();
  ASSERT_EQ(verification.checkpoints.size(), 3);
  for (const Verified& verified : verification.checkpoints) {
    EXPECT_EQ(to_string(verified.item.layout), GetParam().name);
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
  EXPECT_THAT(last.checks.problems, ElementsAre(HasSubstr(path)));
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
      write_unsynced(*world.disk().connect(0), GetParam().name);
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
  const std::string path = fixture("deepspeed/global_step2/");
  EXPECT_THAT(complete_steps(take_inventory(standalone_env(path), path)), ElementsAre(2));
}

}  // namespace
}  // namespace derail
