#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "model/env/error.h"
#include "model/zero/config/deepspeed_json.h"
#include "tests/support/fuzz.h"
#include "tests/support/paths.h"
#include "tests/support/scratch.h"

namespace derail {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

constexpr const char* kFixtures[] = {"zero1-fp16", "zero2-bf16", "zero3-auto"};

std::string fixture(std::string_view name) {
  return testing::source_path(fmt::format("fixtures/configs/{}.json", name));
}

DeepSpeedConfig read(std::string_view text, const DeepSpeedOptions& options = {}) {
  const Json document = parse_json(text, "ds_config.json");
  return read_deepspeed_config(JsonView(document, "ds_config.json"), options);
}

std::string refusal(std::string_view text, const DeepSpeedOptions& options = {}) {
  try {
    read(text, options);
  } catch (const UsageError& error) {
    return error.what();
  }
  return "it was accepted";
}

TEST(DeepSpeed, DefaultsAreThoseOfVersion019) {
  const DeepSpeedConfig config = read(R"({"train_batch_size": 1})");
  EXPECT_EQ(config.engine, (EngineConfig{.gradient_clipping = 1}));
  EXPECT_THAT(config.notes, ElementsAre());
}

TEST(DeepSpeed, ReadsAWholeFileAndNotesTheKeysWithoutEffectOnce) {
  const DeepSpeedConfig config = read_deepspeed_file(fixture("zero2-bf16"));
  EXPECT_EQ(config.engine,
            (EngineConfig{.stage = 2,
                          .gradient_accumulation_steps = 2,
                          .train_micro_batch_size_per_gpu = 4,
                          .dtype = Dtype::kBf16,
                          .grad_accum_dtype = Dtype::kFp32,
                          .gradient_clipping = 1,
                          .optimizer = {.lr = 3e-3, .weight_decay = 0.1, .beta2 = 0.95},
                          .schedule = {.kind = ScheduleKind::kWarmupCosine,
                                       .warmup_type = WarmupType::kLinear,
                                       .warmup_num_steps = 10,
                                       .total_num_steps = 1000},
                          .reduce_bucket_size = 200'000'000}));
  EXPECT_THAT(config.notes, ElementsAre(AllOf(HasSubstr("zero2-bf16.json: "),
                                              HasSubstr("zero_optimization.overlap_comm"),
                                              HasSubstr("steps_per_print"))));
}

TEST(DeepSpeed, SaysWhatItTookForAuto) {
  const DeepSpeedConfig config =
      read_deepspeed_file(fixture("zero3-auto"), {.world_size = 4, .total_steps = 70});
  EXPECT_EQ(config.engine.dtype, Dtype::kFp32);
  EXPECT_TRUE(config.engine.offload_optimizer);
  EXPECT_EQ(config.engine.schedule.total_num_steps, 70);
  EXPECT_DOUBLE_EQ(learning_rate(config.engine.schedule, config.engine.optimizer.lr, 3), 5e-5);
  EXPECT_THAT(config.notes,
              ElementsAre(AllOf(HasSubstr("fp16.enabled = false"), HasSubstr("lr = 5e-05"),
                                HasSubstr("train_batch_size = 32"), Not(HasSubstr("pin_memory"))),
                          HasSubstr("zero_optimization.offload_param")));
}

TEST(DeepSpeed, CompletesTheBatchSizes) {
  const auto sizes = [](std::string_view keys, const DeepSpeedOptions& options) {
    const DeepSpeedConfig config = read(fmt::format("{{{}}}", keys), options);
    return std::vector{config.engine.train_micro_batch_size_per_gpu,
                       config.engine.gradient_accumulation_steps, config.world_size};
  };
  const std::string train = R"("train_batch_size": 48,)";
  const std::string micro = R"("train_micro_batch_size_per_gpu": 4,)";
  const std::string gas = R"("gradient_accumulation_steps": 3,)";
  EXPECT_THAT(sizes(train + micro, {.world_size = 2}), ElementsAre(4, 6, 2));
  EXPECT_THAT(sizes(train + gas, {.world_size = 2}), ElementsAre(8, 3, 2));
  EXPECT_THAT(sizes(micro + gas, {.world_size = 2}), ElementsAre(4, 3, 2));
  EXPECT_THAT(sizes(train, {.world_size = 2}), ElementsAre(24, 1, 2));
  EXPECT_THAT(sizes(micro, {.world_size = 2}), ElementsAre(4, 1, 2));
  EXPECT_THAT(sizes(gas, {}), ElementsAre(1, 3, 1));
  EXPECT_THAT(sizes(train + micro + gas, {}), ElementsAre(4, 3, 4));
  EXPECT_THAT(sizes(train + micro, {.usual_world_size = 2}), ElementsAre(4, 6, 2));
  EXPECT_THAT(sizes(train + micro, {.usual_world_size = 5}), ElementsAre(4, 12, 1));
  EXPECT_THAT(sizes(train + micro + gas, {.world_size = 5, .gradient_accumulation_steps = 7}),
              ElementsAre(4, 7, 5));
}

TEST(DeepSpeed, RefusesBatchSizesThatDisagree) {
  EXPECT_EQ(refusal(R"({"train_batch_size": 32, "train_micro_batch_size_per_gpu": 4,
                        "gradient_accumulation_steps": 2})",
                    {.world_size = 2}),
            "ds_config.json: train_batch_size is 32, but micro batch 4 x accumulation 2 x 2 ranks "
            "is 16.\nChange one of them, or leave one out.");
  EXPECT_THAT(refusal(R"({"train_batch_size": 2})", {.world_size = 3}), HasSubstr("3 ranks is 3"));
}

TEST(DeepSpeed, AdamMeansAdamWUnlessToldOtherwise) {
  const auto optimizer = [](std::string_view type, std::string_view params) {
    return read(fmt::format(R"({{"optimizer": {{"type": "{}", "params": {{{}}}}}}})", type, params))
        .engine.optimizer;
  };
  EXPECT_EQ(optimizer("adam", "").kind, OptimizerKind::kAdamW);
  EXPECT_EQ(optimizer("Adam", R"("adam_w_mode": false)").kind, OptimizerKind::kAdam);
  EXPECT_EQ(optimizer("AdamW", R"("adam_w_mode": false)").kind, OptimizerKind::kAdamW);
  EXPECT_EQ(optimizer("AdamW", "").weight_decay, 0);
  EXPECT_EQ(optimizer("AdamW", R"("torch_adam": true)").weight_decay, 0.01);
  EXPECT_EQ(optimizer("SGD", R"("momentum": 0.5)").momentum, 0.5);
}

TEST(DeepSpeed, ReadsFilesAsPeopleSaveThem) {
  const EngineConfig config =
      read(
          "\xEF\xBB\xBF{\r\n // a remark\r\n \"_comment\": \"another\",\r\n"
          "\"bfloat16\": {\"enabled\": \"True\"}, \"scheduler\": null,\r\n"
          "\"zero_optimization\": {\"stage\": \"2\", \"cpu_offload\": true, "
          "\"reduce_bucket_size\": 5e7,},\r\n}\r\n")
          .engine;
  EXPECT_EQ(config, (EngineConfig{.stage = 2,
                                  .dtype = Dtype::kBf16,
                                  .gradient_clipping = 1,
                                  .reduce_bucket_size = 50'000'000,
                                  .offload_optimizer = true}));
}

TEST(DeepSpeed, NamesTheKeyThatItRefuses) {
  const std::pair<const char*, const char*> cases[] = {
      {R"({"zero_optimization": {"offload_param": {"device": "nvme"}}})",
       "zero_optimization.offload_param.device: derail does not support NVMe"},
      {R"({"zero_optimization": {"zero_quantized_gradients": true}})",
       "zero_quantized_gradients: derail does not support quantised collectives"},
      {R"({"compression_training": {"a": {"shared_parameters": {"enabled": true}}}})",
       "compression_training: derail does not support"},
      {R"({"optimizer": {"type": "Lamb"}})", "optimizer.type: derail does not support"},
      {R"({"optimizer": {"type": "SGD", "params": {"nesterov": true}}})", "params.nesterov"},
      {R"({"optimizer": {"type": "Adam", "params": {"betas": [0.9]}}})", "params.betas"},
      {R"({"optimizer": {"type": "Adam", "params": {"lr": -1}}})", "ds_config.json: lr is -1"},
      {R"({"scheduler": {"type": "WarmupDecayLR", "params": {}}})", "total_num_steps is missing"},
      {R"({"fp16": {"enabled": true}, "bf16": {"enabled": true}})", "bf16: fp16 is enabled too"},
      {R"({"data_types": {"param_dtype": "bf16"}})", "data_types.param_dtype"},
      {R"({"zero_optimization": {"stage": "four"}})", "zero_optimization.stage: expected"},
      {R"({"gradient_acumulation_steps": 2})", "\"gradient_accumulation_steps\""},
      {R"({"zero_optimization": {"overlap_com": true}})", "\"overlap_comm\""},
      {R"({"fp16": {}, "fp16": {}})", "fp16"},
      {R"([])", "expected an object"},
  };
  for (const auto& [text, message] : cases) EXPECT_THAT(refusal(text), HasSubstr(message)) << text;
}

TEST(DeepSpeed, NotesUnknownKeysThatAreNoNearMiss) {
  const DeepSpeedConfig config = read(R"({"train_batch_size": 1, "cuda_visible_devices": "0,1",
      "comms_config": {"enabled": true}, "name": "run", "zero_optimization": {"of_next_year": 1}})");
  EXPECT_EQ(config.engine, (EngineConfig{.gradient_clipping = 1}));
  EXPECT_THAT(config.notes, ElementsAre(HasSubstr("passed over: zero_optimization.of_next_year, "
                                                  "cuda_visible_devices, comms_config, name.")));
  EXPECT_THAT(refusal(R"({"zero_optimisation": {"stage": 2}})"), HasSubstr("zero_optimization"));
  EXPECT_THAT(refusal(R"({"BF16": {"enabled": true}})"), HasSubstr("did you mean \"bf16\""));
  EXPECT_THAT(refusal(R"({"optimizer": {"type": "Adam", "params": {"learning_rate": 1}}})"),
              HasSubstr("unknown key \"learning_rate\""));
}

TEST(DeepSpeed, TakesABufferDtype) {
  const EngineConfig config =
      read(R"({"bf16": {"enabled": true}, "data_types": {"buffer_dtype": "fp32"}})").engine;
  EXPECT_EQ(config.buffer_dtype, Dtype::kFp32);
  EXPECT_EQ(read(dump_json(to_deepspeed_json(config))).engine, config);
}

TEST(DeepSpeed, SaysWhetherTheAccumulationIsLeftOpen) {
  const auto is_open = [](const char* train, const char* micro, const char* gas) {
    const Json config =
        parse_json(fmt::format(R"({{"train_batch_size": {}, "train_micro_batch_size_per_gpu": {},
                         "gradient_accumulation_steps": {}}})",
                               train, micro, gas),
                   "config");
    return leaves_accumulation_open(JsonView(config, "config"));
  };
  const char* const automatic = R"("auto")";
  EXPECT_TRUE(is_open(automatic, automatic, automatic));
  EXPECT_TRUE(is_open("null", "4", automatic));
  EXPECT_TRUE(is_open(automatic, "4", "null"));
  EXPECT_FALSE(is_open("8", "4", automatic));
  EXPECT_FALSE(is_open(automatic, automatic, "1"));
  EXPECT_FALSE(is_open("null", "4", "null"));
}

TEST(DeepSpeed, AcceptsUnsupportedFeaturesThatAreOff) {
  EXPECT_NO_THROW(read(R"({"amp": {"enabled": false, "opt_level": "O1"},
                           "zero_optimization": {"zero_quantized_weights": false}})"));
}

TEST(DeepSpeed, ReadsBackWhatItWrites) {
  for (const char* name : kFixtures) {
    const EngineConfig config = read_deepspeed_file(fixture(name)).engine;
    EXPECT_EQ(read(dump_json(to_deepspeed_json(config)), {.world_size = 3}).engine, config) << name;
  }
}

TEST(DeepSpeed, ADamagedFileIsValidOrRefused) {
  int accepted = 0;
  for (const char* name : kFixtures) {
    for (const std::string& text : testing::mutations(testing::file_bytes(fixture(name)), 500)) {
      std::optional<DeepSpeedConfig> config;
      try {
        config = read(text);
      } catch (const UsageError& error) {
        EXPECT_THAT(error.what(), HasSubstr("ds_config.json"));
        continue;
      }
      ++accepted;
      EXPECT_NO_THROW(validate(config->engine));
    }
  }
  EXPECT_GT(accepted, 0);
}

}  // namespace
}  // namespace derail
