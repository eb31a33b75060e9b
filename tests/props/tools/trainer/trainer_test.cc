#include "props/tools/trainer/trainer.h"

#include <gmock/gmock.h>

#include <cmath>

#include "model/env/hash.h"
#include "model/zero/config/deepspeed.h"
#include "sim/tensor/ranks.h"
#include "tests/props/tools/trainer/training.h"
#include "tests/support/tensor/gpu.h"

namespace derail::testing {
namespace {

using ::testing::HasSubstr;

/// The digest of the run that Training::command describes, in the simulator.
std::string simulated_digest(const std::string& config, int world_size, Step steps,
                             c10::Device device = c10::kCPU) {
  const std::string text = file_bytes(Training::text_path());
  const props::TrainOptions options{
      .text = text,
      .shape = {.layers = 1, .width = 16, .heads = 1, .context = 16},
      .engine = read_deepspeed_file(config, {.world_size = world_size}).engine,
      .checkpoints = {.model_dir = "/run"},
      .device = device,
      .steps = steps};
  std::uint64_t digest = 0;
  sim::World world(/*seed=*/1);
  sim::start_tensor_ranks(world, world_size, [&](const Env& env, Collectives& collectives) {
    digest = props::train(env, collectives, options).weights_digest;
  });
  EXPECT_EQ(world.run().problems(), "");
  return to_hex(digest);
}

class TrainAtStage : public Training, public ::testing::TestWithParam<int> {};
INSTANTIATE_TEST_SUITE_P(TwoRanks, TrainAtStage, ::testing::Range(0, 4));

TEST_P(TrainAtStage, LearnsAndEndsWithTheSimulatorsBits) {
  const std::string file = config(GetParam());
  const Json result = run("run", {"--config", file, "--nproc", "2", "--steps", "60"});
  EXPECT_EQ(result["step"], 60);
  // An untrained model guesses evenly among 256 bytes.
  EXPECT_LT(result["loss"], 0.7 * std::log(256));
  EXPECT_EQ(result["weights_digest"], simulated_digest(file, 2, 60));
}

class Train : public Training, public ::testing::Test {};

TEST_F(Train, HasTheSimulatorsBitsInBf16OnThreeRanks) {
  const std::string file = config(3, R"("bf16": {"enabled": true},)");
  EXPECT_EQ(run("run", {"--config", file, "--nproc", "3", "--steps", "9"})["weights_digest"],
            simulated_digest(file, 3, 9));
}

TEST_F(Train, HasTheSameBitsThroughSharedMemoryAsOverGloo) {
  // With buckets that are summed in several parts.
  const std::string file = scratch.write("wide.json", R"({"train_micro_batch_size_per_gpu": 1,
      "gradient_accumulation_steps": 2, "gradient_clipping": 0.1,
      "optimizer": {"type": "AdamW"}, "zero_optimization": {"stage": 2}})");
  const auto digest = [&](const std::string& shared) {
    Words words = command("run" + shared, {"--config", file, "--nproc", "3", "--steps", "6"});
    *std::next(std::ranges::find(words, "--width")) = "256";
    const Finished done =
        Program(words, {"OMP_NUM_THREADS=1", "DERAIL_SHARED_MEMORY=" + shared}).wait();
    EXPECT_EQ(done.status, 0) << done.err;
    return Json::parse(done.out)["weights_digest"];
  };
  EXPECT_EQ(digest("1"), digest("0"));
}

TEST_F(Train, KeepsTheRecentAndTheBestAndResumesOnOtherRanks) {
  const Words retention = {"--save-every", "2", "--keep", "1", "--best", "loss", "--steps", "5"};
  run("run", {"--steps", "2", "--nproc", "2"});
  run("run", {"--steps", "3"});
  // A result that no later step beats.
  scratch.write("run/train_eval_result_v2.txt", "{\"global_step\": 2, \"loss\": 0.1}\n");
  const Json result = run("run", retention);
  EXPECT_EQ(result["first_step"], 3);
  std::vector<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(scratch / "run")) {
    names.push_back(entry.path().filename());
  }
  EXPECT_THAT(names, ::testing::UnorderedElementsAre(".derail-generation", "model.ckpt-2",
                                                     "model.ckpt-5", "train_eval_result_v2.txt"));
  EXPECT_EQ(run("run", retention)["weights_digest"], result["weights_digest"]);
}

TEST_F(Train, SaysWhatIsWrongWithItsInput) {
  const std::string model_dir = scratch / "run";
  const auto error_of = [&](const std::string& data, Words more, const Words& environment = {}) {
    more.insert(more.begin(), {"train", "--data", data, "--model-dir", model_dir});
    const Finished done = run_derail(more, environment);
    EXPECT_EQ(done.status, 2);
    return done.err;
  };
  EXPECT_THAT(error_of(scratch / "absent.txt", {}), HasSubstr("absent.txt"));
  EXPECT_THAT(error_of(scratch.write("short.txt", "hello"), {}), HasSubstr("has 5 bytes"));
  EXPECT_THAT(error_of(text_path(), {}, {"RANK=0", "WORLD_SIZE=2"}), HasSubstr("MASTER_ADDR"));
  EXPECT_THAT(
      error_of(text_path(), {"--device", "cuda", "--nproc", "2"}, {"CUDA_VISIBLE_DEVICES="}),
      HasSubstr("device cuda: "));
  EXPECT_FALSE(std::filesystem::exists(model_dir));
}

class CudaTrain : public Training, public GpuTest {};

TEST_F(CudaTrain, ResumesAndEndsWithTheSimulatorsBits) {
  const std::pair<int, std::string> cases[] = {
      {0, ""},
      {1, ""},
      {2, ""},
      {3, ""},
      {3, R"("bf16": {"enabled": true},)"},
      {1, R"("fp16": {"enabled": true, "initial_scale_power": 8},)"}};
  int count = 0;
  for (const auto& [stage, dtype] : cases) {
    const std::string file = config(stage, dtype);
    const std::string name = "run" + std::to_string(++count);
    run(name, {"--config", file, "--device", "cuda", "--steps", "10"});
    EXPECT_EQ(run(name, {"--config", file, "--device", "cuda", "--steps", "30"})["weights_digest"],
              simulated_digest(file, 1, 30, gpu));
  }
}

}  // namespace
}  // namespace derail::testing
