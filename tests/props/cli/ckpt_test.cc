#include <gmock/gmock.h>

#include <filesystem>

#include "model/backends/storage_for.h"
#include "model/checkpoint/format/safetensors.h"
#include "model/checkpoint/manager.h"
#include "model/text/json.h"
#include "tests/support/paths.h"
#include "tests/support/program.h"

namespace derail {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::ContainsRegex;
using testing::file_bytes;
using testing::Finished;
using ::testing::HasSubstr;

class Ckpt : public ::testing::Test {
 protected:
  Finished ckpt(std::vector<std::string> arguments, int status) const {
    arguments.insert(arguments.begin() + 1, directory_);
    arguments.insert(arguments.begin(), "ckpt");
    Finished done = testing::run_derail(arguments);
    EXPECT_EQ(done.status, status) << done.out << done.err;
    return done;
  }

  /// Steps 0, 10, 20 and 30, with an auc of .50, .99, .60 and .70.
  void save_four() const {
    CheckpointManager manager(standalone_env(directory_), {.model_dir = directory_});
    for (const auto& [step, auc] : {std::pair(0, 0.5), {10, 0.99}, {20, 0.6}, {30, 0.7}}) {
      manager.save(step, [](CheckpointWriter& writer) { writer.write_file("data", "some bytes"); });
      manager.append_eval_result(step, {{"auc", auc}});
    }
  }

  void use_fixture(const std::string& name) const {
    fs::copy(testing::source_path("fixtures/checkpoints/" + name), directory_,
             fs::copy_options::recursive);
  }

  std::string stored(Step step, const std::string& name) const {
    return open_checkpoint(standalone_env(directory_), directory_ + "/" + checkpoint_name(step))
        ->path_of(name);
  }

  void flip_last_bit(const std::string& path) const {
    std::string bytes = file_bytes(path);
    bytes.back() ^= 1;
    scratch_.write(fs::relative(path, scratch_.path()).string(), bytes);
  }

  testing::Scratch scratch_;
  std::string directory_ = scratch_ / "run[1]";
};

TEST_F(Ckpt, ListSaysWhyEachIsKept) {
  save_four();
  EXPECT_THAT(
      ckpt({"list", "--keep", "2", "--best", "auc"}, 0).out,
      AllOf(ContainsRegex("\n0 +model.ckpt-0 +derail +[0-9]+ B +complete +0.5 +not needed\n"),
            ContainsRegex("0.99 +yes: best\n"), ContainsRegex("0.7 +yes: recent\n")));
  const Json listed = Json::parse(ckpt({"list", "--json"}, 0).out);
  EXPECT_EQ(listed["checkpoints"][1]["step"], 10);
  EXPECT_EQ(listed["checkpoints"][1]["metric"], 0.99);
}

TEST_F(Ckpt, PruneKeepsTheRecentAndTheBestAndSaysWhatItPassedOver) {
  save_four();
  scratch_.write("run[1]/model.ckpt-5/model/__0_0.distcp", "partial");
  scratch_.write("run[1]/model.ckpt-best/file", "");
  EXPECT_THAT(ckpt({"prune", "--keep", "2", "--best", "auc", "--dry-run"}, 0).out,
              AllOf(HasSubstr("would remove 1 checkpoint\n"),
                    ContainsRegex("passed over model.ckpt-5: .*--layout names"),
                    HasSubstr("passed over model.ckpt-best")));
  EXPECT_EQ(
      Json::parse(ckpt({"prune", "--keep", "2", "--best", "auc", "--json"}, 0).out)["removed"],
      Json({"model.ckpt-0"}));
  EXPECT_EQ(Json::parse(ckpt({"prune", "--keep", "1", "--best", "auc", "--smaller-is-better",
                              "--layout", "names", "--json"},
                             0)
                            .out)["removed"],
            Json({"model.ckpt-5", "model.ckpt-10"}));
  EXPECT_TRUE(fs::remove(fs::path(directory_) / ".derail-generation"));
  EXPECT_EQ(std::distance(fs::directory_iterator(directory_), {}), 4);
}

TEST_F(Ckpt, VerifyNamesEachDamagedFileAndDeletesNothing) {
  save_four();
  EXPECT_THAT(ckpt({"verify"}, 0).out,
              AllOf(HasSubstr("checksum of every byte"), HasSubstr("4 of 4")));
  const std::array paths{stored(0, "data"), stored(10, "data"), stored(20, "data")};
  flip_last_bit(paths[0]);
  fs::resize_file(paths[1], 3);
  fs::remove(paths[2]);
  const std::string out = ckpt({"verify"}, 1).out;
  for (const std::string& path : paths) EXPECT_THAT(out, HasSubstr(path));
  ckpt({"verify", "--step", "30"}, 0);
  EXPECT_TRUE(fs::exists(paths[1]));
}

TEST_F(Ckpt, ExportReplacesItsFileWholeOrNotAtAll) {
  use_fixture("derail-v1");
  const std::string out = scratch_ / "model.safetensors";
  EXPECT_EQ(Json::parse(ckpt({"export", "--out", out, "--json"}, 0).out)["step"], 3);
  EXPECT_EQ(read_safetensors_header(*storage_for(out)()->open(out), out).tensors.size(), 6);
  EXPECT_THAT(ckpt({"export", "--out", out, "--step", "4"}, 2).err, HasSubstr("only of 3"));

  const std::string before = file_bytes(out);
  flip_last_bit(stored(3, "rank-00001.safetensors"));
  EXPECT_THAT(ckpt({"export", "--out", out}, 1).out, HasSubstr("rank-00001.safetensors"));
  EXPECT_EQ(file_bytes(out), before);
  EXPECT_EQ(std::distance(fs::directory_iterator(scratch_.path()), {}), 2);
}

TEST_F(Ckpt, ExportReplacesNoFileOfItsDirectoryUnderAnyName) {
  use_fixture("huggingface");
  save_four();
  const std::string weights = directory_ + "/checkpoint-10/model.safetensors";
  fs::create_directory_symlink(directory_ + "/checkpoint-10", scratch_ / "alias");
  fs::create_symlink(weights, scratch_ / "link");
  const std::string linked = directory_ + "/checkpoint-2/model.safetensors";
  fs::rename(linked, scratch_ / "blob");
  fs::create_symlink("../../blob", linked);
  for (const std::string& out :
       {weights, fs::relative(weights).string(), scratch_ / "alias/optimizer.pt", scratch_ / "link",
        scratch_ / "blob", directory_ + "/checkpoint-2/../checkpoint-1/model.safetensors",
        stored(20, "data"), directory_ + "/train_eval_result_v2.txt"}) {
    EXPECT_THAT(ckpt({"export", "--step", "2", "--out", out}, 2).err, HasSubstr("another name"))
        << out;
  }
  ckpt({"verify"}, 0);
  for (int time = 0; time < 2; ++time) {
    ckpt({"export", "--step", "2", "--out", directory_ + "/model.safetensors"}, 0);
  }
}

TEST_F(Ckpt, ExportOfPickledWeightsNamesTheToolsConverter) {
  use_fixture("deepspeed");
  EXPECT_THAT(ckpt({"export", "--out", scratch_ / "out"}, 2).err, HasSubstr("zero_to_fp32.py"));
}

TEST_F(Ckpt, ExportNeedsOnlyTheWeights) {
  use_fixture("huggingface");
  fs::remove(directory_ + "/checkpoint-10/optimizer.pt");
  EXPECT_EQ(Json::parse(ckpt({"export", "--out", scratch_ / "out", "--json"}, 0).out)["step"], 10);
  fs::remove(directory_ + "/checkpoint-10/model.safetensors");
  EXPECT_THAT(ckpt({"export", "--out", scratch_ / "out"}, 1).out, HasSubstr("is missing"));
}

TEST_F(Ckpt, BestNeedsAMetricResultsAndForALossADirection) {
  use_fixture("huggingface-eval");
  EXPECT_THAT(ckpt({"prune", "--keep", "1", "--best", ""}, 2).err, HasSubstr("--best is empty"));
  EXPECT_THAT(ckpt({"prune", "--keep", "1", "--best", "loss"}, 2).err,
              HasSubstr("--smaller-is-better or --larger-is-better"));
  const auto would_remove = [&](const std::string& direction) {
    return Json::parse(
        ckpt({"prune", "--keep", "1", "--best", "loss", direction, "--dry-run", "--json"}, 0)
            .out)["removed"];
  };
  EXPECT_EQ(would_remove("--smaller-is-better"), Json({"checkpoint-2"}));
  EXPECT_EQ(would_remove("--larger-is-better"), Json({"checkpoint-1", "checkpoint-2"}));
  scratch_.write("run[1]/train_eval_result_v2.txt", R"({"global_step": 7, "auc": 1})");
  EXPECT_THAT(ckpt({"prune", "--keep", "1", "--best", "auc"}, 2).out, HasSubstr("is not known"));
  EXPECT_TRUE(fs::exists(directory_ + "/checkpoint-1"));
}

TEST_F(Ckpt, PruneReadsWhatStaysUnlessItIsToldNotTo) {
  save_four();
  flip_last_bit(stored(30, "data"));
  EXPECT_THAT(ckpt({"prune", "--keep", "1", "--skip-data", "--dry-run"}, 0).out,
              HasSubstr("would remove 3"));
  EXPECT_THAT(ckpt({"prune", "--keep", "1"}, 0).out,
              AllOf(HasSubstr("removed 2"), HasSubstr("passed over model.ckpt-30")));
}

TEST_F(Ckpt, WhatIsNoCheckpointIsNamed) {
  scratch_.write("run[1]/weights/final.pt", "");
  EXPECT_THAT(ckpt({"list"}, 0).out, HasSubstr("known layout: weights/"));
  EXPECT_THAT(ckpt({"verify"}, 2).err, HasSubstr("known layout: weights/"));
}

TEST_F(Ckpt, BadUsageGivesStatus2) {
  EXPECT_THAT(ckpt({"list"}, 2).err, HasSubstr("no such directory"));
  fs::create_directory(directory_);
  EXPECT_THAT(ckpt({"verify"}, 2).err, HasSubstr("no checkpoint"));
  save_four();
  EXPECT_THAT(ckpt({"prune"}, 2).err, HasSubstr("--keep"));
  EXPECT_THAT(ckpt({"prune", "--keep", "1", "--best", "acu"}, 2).err, HasSubstr("auc"));
  EXPECT_THAT(ckpt({"prune", "--keep", "1", "--smaller-is-better"}, 2).err, HasSubstr("--best"));
  EXPECT_TRUE(fs::exists(directory_ + "/model.ckpt-0"));
}

}  // namespace
}  // namespace derail
