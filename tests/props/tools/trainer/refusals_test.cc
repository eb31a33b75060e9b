// What `derail train` must not go on with, and must not complain of.

#include <gmock/gmock.h>

#include <filesystem>

#include "tests/props/tools/trainer/training.h"
#include "tests/support/sanitizer.h"

namespace derail::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

class TrainRefusals : public Training, public ::testing::Test {
 protected:
  static std::string error_of(const Words& words) {
    const Finished done = Program(words).wait();
    EXPECT_EQ(done.status, 2) << done.out;
    return done.err;
  }

  std::string error_with(const std::string& config_text, Words more) const {
    more.insert(more.end(), {"--config", scratch.write("bad.json", config_text)});
    return error_of(command("run", more));
  }
};

TEST_F(TrainRefusals, ADivergedRunStopsAndTheGoodCheckpointStays) {
  const Json good = run("run", {"--steps", "2"});
  // It ends right after the update that ruins the weights, or some steps later.
  for (const char* steps : {"3", "50"}) {
    EXPECT_THAT(error_with(R"({"optimizer": {"type": "AdamW", "params": {"lr": 1e30}}})",
                           {"--steps", steps, "--keep", "1", "--nproc", "2"}),
                AllOf(HasSubstr("diverged"),
                      HasSubstr("good checkpoint is " + scratch / "run/model.ckpt-2")));
  }
  EXPECT_EQ(run("run", {"--steps", "2"})["weights_digest"], good["weights_digest"]);
}

TEST_F(TrainRefusals, ItStopsWhenEveryUpdateWouldBeSkipped) {
  EXPECT_THAT(error_with(R"({"fp16": {"enabled": true, "initial_scale_power": 40,
                                      "min_loss_scale": 1e11}})",
                         {"--steps", "20"}),
              AllOf(HasSubstr("overflows even at min_loss_scale"), HasSubstr("Nothing was saved")));
  EXPECT_THAT(error_with(R"({"fp16": {"enabled": true, "loss_scale": 1e11}})", {"--steps", "40"}),
              HasSubstr("32 updates in a row were skipped"));
}

TEST_F(TrainRefusals, ADynamicScaleMaySkipUntilItFits) {
  const std::string file =
      scratch.write("fp16.json", R"({"fp16": {"enabled": true, "initial_scale_power": 60}})");
  const Json result = run("run", {"--config", file, "--steps", "60"});
  EXPECT_GT(result["skipped_updates"], 32);
  EXPECT_LT(result["skipped_updates"], result["updates"]);
}

TEST_F(TrainRefusals, ACheckpointIsNoModelDirectory) {
  run("run", {"--steps", "2"});
  fs::create_directory_symlink("run/model.ckpt-2", scratch / "latest");
  fs::copy(scratch / "run/model.ckpt-2", scratch / "copy", fs::copy_options::recursive);
  for (const char* name : {"run/model.ckpt-2", "run/model.ckpt-2/", "latest", "copy"}) {
    EXPECT_THAT(error_of(command(name, {"--steps", "3"})), HasSubstr(" is a checkpoint.")) << name;
  }
  EXPECT_THAT(error_of(command("latest/tuned", {"--steps", "3"})),
              HasSubstr("inside a checkpoint"));
  EXPECT_EQ(std::distance(fs::directory_iterator(scratch / "latest"), {}), 2);
  EXPECT_EQ(run("run/model.ckpt-7", {"--steps", "1"})["step"], 1);
}

TEST_F(TrainRefusals, RunningOutOfMemoryIsOneLine) {
  if (testing::kIsSanitized) GTEST_SKIP() << "sanitizers need all of the address space";
  const std::string file = scratch.write("big.json", R"({"train_batch_size": 1048576})");
  // The first batch alone takes 64 GiB.
  const std::string error =
      error_of({"/bin/sh", "-c", R"(ulimit -v 16000000 && exec "$@")", "sh", build_path("derail"),
                "train", "--data", text_path(), "--model-dir", scratch / "run", "--context", "8192",
                "--config", file});
  EXPECT_THAT(error, AllOf(HasSubstr("out of memory"), HasSubstr("--context")));
  EXPECT_EQ(std::ranges::count(error, '\n'), 1) << error;
}

TEST_F(TrainRefusals, ItsOwnLoopSetsOffNoWarning) {
  const Finished done = Program(command("run", {"--config", config(2), "--steps", "4"})).wait();
  EXPECT_EQ(done.status, 0);
  EXPECT_THAT(done.err, Not(HasSubstr("zero_grad")));
}

}  // namespace
}  // namespace derail::testing
