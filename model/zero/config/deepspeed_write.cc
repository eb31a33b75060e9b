#include "model/zero/config/deepspeed_json.h"

namespace derail {
namespace {

template <typename Value>
void put_unless(Json& object, const char* key, const Value& value, const Value& usual) {
  if (value != usual) object[key] = value;
}

Json zero_json(const EngineConfig& config) {
  const EngineConfig usual;
  Json zero = {{"stage", config.stage}};
  put_unless(zero, "reduce_bucket_size", config.reduce_bucket_size, usual.reduce_bucket_size);
  put_unless(zero, "allgather_bucket_size", config.allgather_bucket_size,
             usual.allgather_bucket_size);
  put_unless(zero, "stage3_param_persistence_threshold", config.stage3_param_persistence_threshold,
             usual.stage3_param_persistence_threshold);
  put_unless(zero, "stage3_prefetch_bucket_size", config.stage3_prefetch_bucket_size,
             usual.stage3_prefetch_bucket_size);
  if (config.offload_optimizer) zero["offload_optimizer"]["device"] = "cpu";
  return zero;
}

Json fp16_json(const LossScaleConfig& scale) {
  const LossScaleConfig usual;
  Json fp16 = {{"enabled", true}};
  put_unless(fp16, "loss_scale", scale.loss_scale, usual.loss_scale);
  put_unless(fp16, "initial_scale_power", scale.initial_scale_power, usual.initial_scale_power);
  put_unless(fp16, "loss_scale_window", scale.loss_scale_window, usual.loss_scale_window);
  put_unless(fp16, "hysteresis", scale.hysteresis, usual.hysteresis);
  put_unless(fp16, "consecutive_hysteresis", scale.consecutive_hysteresis,
             usual.consecutive_hysteresis);
  put_unless(fp16, "min_loss_scale", scale.min_loss_scale, usual.min_loss_scale);
  return fp16;
}

Json optimizer_json(const OptimizerConfig& optimizer) {
  constexpr const char* kTypes[] = {"SGD", "Adam", "AdamW"};
  const OptimizerConfig usual;
  Json params = {{"lr", optimizer.lr}};
  put_unless(params, "weight_decay", optimizer.weight_decay, usual.weight_decay);
  if (optimizer.kind == OptimizerKind::kSgd) {
    put_unless(params, "momentum", optimizer.momentum, usual.momentum);
  } else {
    put_unless(params, "betas", std::vector{optimizer.beta1, optimizer.beta2},
               std::vector{usual.beta1, usual.beta2});
    put_unless(params, "eps", optimizer.eps, usual.eps);
    if (optimizer.kind == OptimizerKind::kAdam) params["adam_w_mode"] = false;
  }
  Json section = {{"type", kTypes[static_cast<int>(optimizer.kind)]}, {"params", params}};
  for (const ParameterGroup& group : optimizer.groups) {
    Json entry = Json::object();
    entry["names"] = group.names;
    if (group.lr) entry["lr"] = *group.lr;
    if (group.weight_decay) entry["weight_decay"] = *group.weight_decay;
    section["param_groups"].push_back(entry);
  }
  return section;
}

Json scheduler_json(const ScheduleConfig& schedule) {
  constexpr const char* kTypes[] = {"", "WarmupLR", "WarmupDecayLR", "WarmupCosineLR"};
  const ScheduleConfig usual;
  Json params = {{"warmup_num_steps", schedule.warmup_num_steps}};
  if (schedule.warmup_type == WarmupType::kLinear) params["warmup_type"] = "linear";
  if (schedule.kind != ScheduleKind::kWarmup) params["total_num_steps"] = schedule.total_num_steps;
  if (schedule.kind == ScheduleKind::kWarmupCosine) {
    put_unless(params, "warmup_min_ratio", schedule.warmup_min_ratio, usual.warmup_min_ratio);
    put_unless(params, "cos_min_ratio", schedule.cos_min_ratio, usual.cos_min_ratio);
  } else {
    put_unless(params, "warmup_min_lr", schedule.warmup_min_lr, usual.warmup_min_lr);
    if (schedule.warmup_max_lr) {
      params["warmup_max_lr"] = *schedule.warmup_max_lr;
    } else if (schedule.kind == ScheduleKind::kWarmupDecay) {
      params["warmup_max_lr"] = "auto";
    }
  }
  return {{"type", kTypes[static_cast<int>(schedule.kind)]}, {"params", params}};
}

}  // namespace

Json to_deepspeed_json(const EngineConfig& config) {
  const EngineConfig usual;
  Json root = {{"zero_optimization", zero_json(config)}};
  put_unless(root, "gradient_accumulation_steps", config.gradient_accumulation_steps,
             usual.gradient_accumulation_steps);
  put_unless(root, "train_micro_batch_size_per_gpu", config.train_micro_batch_size_per_gpu,
             usual.train_micro_batch_size_per_gpu);
  put_unless(root, "managed_gradient_accumulation", config.managed_gradient_accumulation, true);
  if (config.dtype == Dtype::kFp16) root["fp16"] = fp16_json(config.loss_scale);
  if (config.dtype == Dtype::kBf16) root["bf16"]["enabled"] = true;
  if (config.grad_accum_dtype) {
    root["data_types"]["grad_accum_dtype"] = dtype_name(*config.grad_accum_dtype);
  }
  if (config.buffer_dtype) root["data_types"]["buffer_dtype"] = dtype_name(*config.buffer_dtype);
  if (config.communication_data_type) {
    root["communication_data_type"] = dtype_name(*config.communication_data_type);
  }
  put_unless(root, "gradient_clipping", config.gradient_clipping, 1.0);
  if (config.optimizer != usual.optimizer) root["optimizer"] = optimizer_json(config.optimizer);
  if (config.schedule.kind != ScheduleKind::kConstant) {
    root["scheduler"] = scheduler_json(config.schedule);
  }
  put_unless(root, "seed", config.seed, usual.seed);
  return root;
}

}  // namespace derail
