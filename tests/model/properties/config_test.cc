#include "model/env/error.h"
#include "model/zero/config/deepspeed_json.h"
#include "tests/model/properties/property.h"

namespace derail::testing {
namespace {

template <typename Enum>
Enum any_up_to(Enum last, const char* name) {
  return static_cast<Enum>(*between(0, static_cast<int>(last)).as(name));
}

/// Leaves `field` at its default in half of the cases.
template <typename Field, typename Value>
void maybe_set(Field& field, const char* name, const rc::Gen<Value>& values) {
  if (const auto value = *rc::gen::maybe(values).as(name)) field = static_cast<Field>(*value);
}

/// Fields that have no effect stay at their defaults, since the file leaves them out.
EngineConfig any_config() {
  const auto fraction = rc::gen::element(0.0, 0.1, 1e-9, 0.999, 1.0 / 3);
  const auto size = rc::gen::oneOf(between(0, 9), between(0, std::int64_t{1} << 40));
  const auto dtype = rc::gen::element(Dtype::kFp32, Dtype::kBf16, Dtype::kFp16);
  EngineConfig config{.stage = static_cast<int>(*between(0, 3).as("stage")),
                      .gradient_accumulation_steps = *between(1, 9).as("gas"),
                      .train_micro_batch_size_per_gpu = *between(1, 9).as("micro batch"),
                      .managed_gradient_accumulation = !yes_or_no("unmanaged"),
                      .dtype = *dtype.as("dtype"),
                      .gradient_clipping = *rc::gen::element(0.0, 1.0, 0.3).as("clipping"),
                      .offload_optimizer = yes_or_no("offload")};
  maybe_set(config.grad_accum_dtype, "grad_accum_dtype", dtype);
  maybe_set(config.communication_data_type, "communication_data_type", dtype);
  maybe_set(config.buffer_dtype, "buffer_dtype", dtype);
  maybe_set(config.reduce_bucket_size, "reduce_bucket_size", size);
  maybe_set(config.allgather_bucket_size, "allgather_bucket_size", size);
  maybe_set(config.stage3_param_persistence_threshold, "persistence threshold", size);
  maybe_set(config.stage3_prefetch_bucket_size, "prefetch size", size);
  maybe_set(config.seed, "seed", size);
  if (config.dtype == Dtype::kFp16) {
    LossScaleConfig& scale = config.loss_scale;
    maybe_set(scale.loss_scale, "loss_scale", between(0, 1000));
    maybe_set(scale.initial_scale_power, "initial_scale_power", between(0, 32));
    maybe_set(scale.loss_scale_window, "loss_scale_window", between(1, 9));
    maybe_set(scale.hysteresis, "hysteresis", between(1, 9));
    maybe_set(scale.min_loss_scale, "min_loss_scale", rc::gen::element(0.25, 6.0));
    scale.consecutive_hysteresis = yes_or_no("consecutive_hysteresis");
  }

  OptimizerConfig& optimizer = config.optimizer;
  optimizer.kind = any_up_to(OptimizerKind::kAdamW, "optimizer");
  maybe_set(optimizer.lr, "lr", fraction);
  maybe_set(optimizer.weight_decay, "weight_decay", fraction);
  if (optimizer.kind == OptimizerKind::kSgd) {
    maybe_set(optimizer.momentum, "momentum", fraction);
  } else {
    maybe_set(optimizer.beta1, "beta1", fraction);
    maybe_set(optimizer.beta2, "beta2", fraction);
    maybe_set(optimizer.eps, "eps", fraction);
  }
  for (std::int64_t count = *between(0, 2).as("groups"); count > 0; --count) {
    ParameterGroup& group = optimizer.groups.emplace_back(ParameterGroup{{"*.bias", "head"}});
    maybe_set(group.lr, "group's lr", fraction);
    maybe_set(group.weight_decay, "group's weight_decay", fraction);
  }

  ScheduleConfig& schedule = config.schedule;
  schedule.kind = any_up_to(ScheduleKind::kWarmupCosine, "schedule");
  if (schedule.kind == ScheduleKind::kConstant) return config;
  schedule.warmup_type = any_up_to(WarmupType::kLinear, "warmup_type");
  maybe_set(schedule.warmup_num_steps, "warmup_num_steps", between(1, 50));
  if (schedule.kind != ScheduleKind::kWarmup) schedule.total_num_steps = *between(0, 100);
  if (schedule.kind == ScheduleKind::kWarmupCosine) {
    maybe_set(schedule.warmup_min_ratio, "warmup_min_ratio", fraction);
    maybe_set(schedule.cos_min_ratio, "cos_min_ratio", fraction);
  } else {
    maybe_set(schedule.warmup_min_lr, "warmup_min_lr", fraction);
    maybe_set(schedule.warmup_max_lr, "warmup_max_lr", fraction);
  }
  return config;
}

DeepSpeedConfig read_text_of(const Json& json, std::int64_t world_size) {
  const Json reread = parse_json(dump_json(json), "config");
  return read_deepspeed_config(JsonView(reread, "config"), {.world_size = world_size});
}

TEST(ConfigProperty, AnyValidConfigReadsBackAtAnyWorldSize) {
  expect_property(500, [] {
    const EngineConfig config = any_config();
    validate(config);
    const Json json = to_deepspeed_json(config);
    const EngineConfig read = read_text_of(json, *between(1, 8).as("world size")).engine;
    RC_ASSERT(dump_json(to_deepspeed_json(read)) == dump_json(json));
    RC_ASSERT(read == config);
  });
}

TEST(ConfigProperty, AnyTwoBatchSizesGiveTheThirdAndAWrongThirdIsRefused) {
  expect_property(200, [] {
    const std::int64_t world = *between(1, 8).as("world size");
    const std::int64_t gas = *between(1, 8).as("gas");
    const std::int64_t micro = *between(1, 8).as("micro batch");
    const Json all = {{"train_batch_size", world * gas * micro},
                      {"gradient_accumulation_steps", gas},
                      {"train_micro_batch_size_per_gpu", micro}};
    for (const auto& left_out : all.items()) {
      Json two = all;
      two.erase(left_out.key());
      const EngineConfig read = read_text_of(two, world).engine;
      RC_ASSERT(read.gradient_accumulation_steps == gas);
      RC_ASSERT(read.train_micro_batch_size_per_gpu == micro);
      two[left_out.key()] = left_out.value().get<std::int64_t>() + *between(1, 3);
      RC_ASSERT_THROWS_AS(read_text_of(two, world), UsageError);
    }
  });
}

}  // namespace
}  // namespace derail::testing
