#include <algorithm>

#include "model/env/error.h"
#include "model/zero/config/deepspeed_json.h"
#include "props/harness/suite.h"
#include "props/suites/window/sequences.h"
#include "props/suites/zero/workload.h"

namespace derail::props {
namespace {

constexpr std::initializer_list<Dtype> kDtypes = {Dtype::kFp32, Dtype::kBf16, Dtype::kFp16};

bool uses(Draw& draw, std::string_view feature, double probability) {
  return draw.allows(feature) && draw.chance(probability);
}

void draw_sizes(Draw& draw, EngineConfig& config) {
  const auto vary = [&](std::int64_t& size, double probability) {
    if (draw.chance(probability)) size = draw.small(0, 64);
  };
  vary(config.reduce_bucket_size, 0.6);
  if (config.stage > 0) vary(config.allgather_bucket_size, 0.5);
  if (config.stage < 3) return;
  if (draw.chance(0.9)) {
    config.stage3_param_persistence_threshold = draw.chance(0.6) ? 0 : draw.small(1, 16);
  }
  vary(config.stage3_prefetch_bucket_size, 0.6);
}

LossScaleConfig draw_loss_scale(Draw& draw) {
  if (draw.chance(0.2)) return {.loss_scale = draw.one_of({1.0, 8.0, 1000.0})};
  // Around 2^16, an MLP overflows by itself.
  const std::int64_t power = draw.chance(0.25) ? draw.between(14, 18) : draw.between(0, 8);
  return {.initial_scale_power = static_cast<int>(power),
          .loss_scale_window = draw.small(1, 3),
          .hysteresis = draw.small(1, 3),
          .consecutive_hysteresis = draw.chance(0.3),
          .min_loss_scale = power > 2 && draw.chance(0.3) ? 6.0 : 1.0};
}

OptimizerConfig draw_optimizer(Draw& draw) {
  OptimizerConfig optimizer{.kind = static_cast<OptimizerKind>(draw.weighted({3, 2, 3})),
                            .lr = draw.one_of({0.01, 0.05, 0.25}),
                            .weight_decay = draw.one_of({0.0, 0.0, 0.1})};
  if (optimizer.kind == OptimizerKind::kSgd) {
    optimizer.momentum = draw.one_of({0.0, 0.5, 0.9});
  } else if (draw.chance(0.4)) {
    optimizer.beta1 = draw.one_of({0.0, 0.5, 0.9});
    optimizer.beta2 = draw.one_of({0.75, 0.95});
    optimizer.eps = draw.one_of({1e-8, 0.01});
  }
  if (uses(draw, "parameter groups", 0.25)) {
    optimizer.groups.push_back({.names = {"*.bias"}, .weight_decay = draw.one_of({0.0, 0.5})});
  }
  if (uses(draw, "parameter groups", 0.2)) {
    optimizer.groups.push_back({.names = {"layers.0.*"}, .lr = draw.one_of({0.0, 0.125})});
  }
  return optimizer;
}

ScheduleConfig draw_schedule(Draw& draw) {
  ScheduleConfig schedule{.kind = static_cast<ScheduleKind>(draw.between(1, 3)),
                          .warmup_type = draw.one_of({WarmupType::kLog, WarmupType::kLinear}),
                          .warmup_num_steps = draw.small(1, 3)};
  if (schedule.kind != ScheduleKind::kWarmup) schedule.total_num_steps = draw.between(1, 6);
  if (schedule.kind == ScheduleKind::kWarmupCosine) {
    schedule.warmup_min_ratio = draw.one_of({0.0, 0.25});
    schedule.cos_min_ratio = draw.one_of({1e-4, 0.125});
  } else {
    schedule.warmup_min_lr = draw.one_of({0.0, 0.005, 0.005});
    if (draw.chance(0.5)) schedule.warmup_max_lr = 0.1;
  }
  return schedule;
}

std::int64_t draw_gas(Draw& draw) { return 1 + std::int64_t(draw.weighted({8, 8, 4, 2, 1})); }

EngineConfig draw_around(Draw& draw, const SearchSpace& space, int world) {
  const JsonView view(*space.config, "config");
  std::optional<std::int64_t> gas = space.gas;
  if (!gas && leaves_accumulation_open(view)) gas = draw_gas(draw);
  EngineConfig config;
  try {
    config = read_deepspeed_config(view, {.world_size = world, .gradient_accumulation_steps = gas})
                 .engine;
  } catch (const UsageError&) {
    // Its batch sizes are for another number of ranks, so take the accumulation that they imply.
    config = read_deepspeed_config(view).engine;
  }
  if (draw.chance(0.6)) draw_sizes(draw, config);
  if (draw.chance(0.3)) {
    config.loss_scale.loss_scale_window = draw.small(1, 3);
    config.schedule.warmup_num_steps = draw.small(1, 3);
    config.schedule.total_num_steps = draw.between(1, 6);
  }
  return config;
}

Ops draw_ops(Draw& draw, const EngineConfig& config) {
  constexpr std::int64_t kLongWindow = 8;
  const WindowRules rules = rules_of(config);
  const bool refused_calls = uses(draw, "refused calls", 0.12);
  // What a loss scale or a schedule remembers shows only after many updates.
  const bool is_long = rules.gas <= 2 && draw.chance(config.dtype == Dtype::kFp16 ? 0.15 : 0.03);
  const int usual_windows = rules.gas > kLongWindow ? 2 : 3;
  Ops ops = generate_ops(draw, rules,
                         {.refused_calls = refused_calls, .windows = is_long ? 8 : usual_windows});
  if (is_long && draw.chance(0.7)) {
    for (Op& op : ops) op.inf = op.kind == OpKind::backward && draw.chance(0.25);
  }
  return ops;
}

}  // namespace

EngineConfig draw_engine_config(Draw& draw) {
  EngineConfig config;
  config.stage = static_cast<int>(draw.between(0, 3));
  config.gradient_accumulation_steps = draw_gas(draw);
  config.managed_gradient_accumulation = !uses(draw, "unmanaged accumulation", 0.12);
  config.offload_optimizer = draw.chance(0.45);
  config.dtype = draw.one_of(kDtypes);
  if (config.dtype == Dtype::kFp16) config.loss_scale = draw_loss_scale(draw);
  if (config.dtype != Dtype::kFp32 && draw.chance(0.45)) {
    config.grad_accum_dtype = Dtype::kFp32;
  } else if (draw.chance(0.2)) {
    config.grad_accum_dtype = draw.one_of(kDtypes);
  }
  if (draw.chance(0.3)) config.communication_data_type = draw.one_of(kDtypes);
  draw_sizes(draw, config);
  config.gradient_clipping = draw.one_of({0.0, 0.0, 0.1, 1.0, 20.0});
  config.optimizer = draw_optimizer(draw);
  if (uses(draw, "schedules", 0.35)) config.schedule = draw_schedule(draw);
  return config;
}

ZeroWorkload draw_zero_workload(Draw& draw, const SearchSpace& space) {
  ZeroWorkload workload;
  workload.world = 1 + static_cast<int>(draw.weighted({4, 14, 8, 4, 1, 1, 1, 1}));
  workload.config =
      space.config ? draw_around(draw, space, workload.world) : draw_engine_config(draw);
  if (space.gas) workload.config.gradient_accumulation_steps = *space.gas;

  workload.ops = draw_ops(draw, workload.config);
  if (uses(draw, "asides", 0.25)) {
    workload.aside = static_cast<Aside>(draw.weighted({0, 3, 1, 1, 1, 2, 1}));
  }
  if (count_ops(workload.ops, OpKind::restart) > 0 && draw.chance(0.4)) {
    workload.aside = Aside::train_before_restore;
  }
  const ModelKind kind = draw.chance(0.6) ? ModelKind::one_hot : ModelKind::mlp;
  workload.model = draw_model(draw, kind, workload.world,
                              static_cast<int>(count_ops(workload.ops, OpKind::backward)));
  workload.overflow = {.rank = static_cast<int>(draw.between(0, workload.world - 1)),
                       .element = draw.between(0, 99),
                       .value = static_cast<OverflowSpec::Value>(draw.weighted({3, 1, 2}))};
  return workload;
}

}  // namespace derail::props
