#include "model/zero/config/config.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "model/env/error.h"

namespace derail {
namespace {

constexpr int kMaxScalePower = 64;

template <typename Value>
void require(bool holds, std::string_view field, Value value, std::string_view rule) {
  if (!holds) throw UsageError(fmt::format("{} is {}, but must be {}.", field, value, rule));
}

void require_at_least(std::string_view field, double value, double least) {
  require(std::isfinite(value) && value >= least, field, value, fmt::format("{} or more", least));
}

void require_at_least(std::string_view field, std::int64_t value, std::int64_t least) {
  require(value >= least, field, value, fmt::format("{} or more", least));
}

void require_fraction(std::string_view field, double value) {
  require(value >= 0 && value < 1, field, value, "at least 0 and less than 1");
}

void validate(const LossScaleConfig& scale) {
  require_at_least("loss_scale", scale.loss_scale, 0);
  require(scale.initial_scale_power >= 0 && scale.initial_scale_power <= kMaxScalePower,
          "initial_scale_power", scale.initial_scale_power,
          fmt::format("from 0 to {}", kMaxScalePower));
  require_at_least("loss_scale_window", scale.loss_scale_window, 1);
  require_at_least("hysteresis", scale.hysteresis, 1);
  require(std::isfinite(scale.min_loss_scale) && scale.min_loss_scale > 0, "min_loss_scale",
          scale.min_loss_scale, "more than 0");
}

void validate(const OptimizerConfig& optimizer) {
  require_at_least("lr", optimizer.lr, 0);
  require_at_least("weight_decay", optimizer.weight_decay, 0);
  require_fraction("betas[0]", optimizer.beta1);
  require_fraction("betas[1]", optimizer.beta2);
  require_at_least("eps", optimizer.eps, 0);
  require_at_least("momentum", optimizer.momentum, 0);
  for (const ParameterGroup& group : optimizer.groups) {
    require_at_least("a parameter group's lr", group.lr.value_or(0), 0);
    require_at_least("a parameter group's weight_decay", group.weight_decay.value_or(0), 0);
  }
}

void validate(const ScheduleConfig& schedule) {
  require_at_least("warmup_num_steps", schedule.warmup_num_steps, 1);
  require_at_least("total_num_steps", schedule.total_num_steps, 0);
  require_at_least("warmup_min_lr", schedule.warmup_min_lr, 0);
  require_at_least("warmup_max_lr", schedule.warmup_max_lr.value_or(0), 0);
  require_at_least("warmup_min_ratio", schedule.warmup_min_ratio, 0);
  require_at_least("cos_min_ratio", schedule.cos_min_ratio, 0);
}

bool matches(std::string_view pattern, std::string_view name) {
  std::size_t star = pattern.find('*');
  if (star == std::string_view::npos) return pattern == name;
  if (!name.starts_with(pattern.substr(0, star))) return false;
  // Each piece between two stars takes its earliest place, which leaves most room for the rest.
  for (std::size_t used = star; true; used += star) {
    pattern.remove_prefix(star + 1);
    name.remove_prefix(used);
    star = pattern.find('*');
    if (star == std::string_view::npos) return name.ends_with(pattern);
    used = name.find(pattern.substr(0, star));
    if (used == std::string_view::npos) return false;
  }
}

}  // namespace

std::string_view dtype_name(Dtype dtype) {
  if (dtype == Dtype::kFp32) return "fp32";
  return dtype == Dtype::kBf16 ? "bf16" : "fp16";
}

void validate(const EngineConfig& config) {
  require(config.stage >= 0 && config.stage <= 3, "stage", config.stage, "0, 1, 2 or 3");
  require_at_least("gradient_accumulation_steps", config.gradient_accumulation_steps, 1);
  require_at_least("train_micro_batch_size_per_gpu", config.train_micro_batch_size_per_gpu, 1);
  require_at_least("gradient_clipping", config.gradient_clipping, 0);
  require_at_least("reduce_bucket_size", config.reduce_bucket_size, 0);
  require_at_least("allgather_bucket_size", config.allgather_bucket_size, 0);
  require_at_least("stage3_param_persistence_threshold", config.stage3_param_persistence_threshold,
                   0);
  require_at_least("stage3_prefetch_bucket_size", config.stage3_prefetch_bucket_size, 0);
  validate(config.loss_scale);
  validate(config.optimizer);
  validate(config.schedule);
}

std::optional<std::size_t> group_of(const OptimizerConfig& optimizer, std::string_view name) {
  for (std::size_t index = 0; index < optimizer.groups.size(); ++index) {
    const auto names_it = [&](const std::string& pattern) { return matches(pattern, name); };
    if (std::ranges::any_of(optimizer.groups[index].names, names_it)) return index;
  }
  return std::nullopt;
}

Hyperparameters hyperparameters_of(const OptimizerConfig& optimizer, std::string_view name) {
  const std::optional<std::size_t> index = group_of(optimizer, name);
  if (!index) return {.lr = optimizer.lr, .weight_decay = optimizer.weight_decay};
  const ParameterGroup& group = optimizer.groups[*index];
  return {.lr = group.lr.value_or(optimizer.lr),
          .weight_decay = group.weight_decay.value_or(optimizer.weight_decay)};
}

double learning_rate(const ScheduleConfig& schedule, double base_lr, std::int64_t applied_updates) {
  if (schedule.kind == ScheduleKind::kConstant) return base_lr;
  const bool cosine = schedule.kind == ScheduleKind::kWarmupCosine;
  if (applied_updates <= 0) return cosine ? 0 : schedule.warmup_min_lr;

  const auto iteration = static_cast<double>(applied_updates - 1);
  const double warmup = std::max(2.0, static_cast<double>(schedule.warmup_num_steps));
  const auto total = static_cast<double>(schedule.total_num_steps);
  const double decay = std::max(1.0, total - warmup);

  double height = 1;  // from 0 at the lowest rate to 1 at the highest
  if (iteration < warmup) {
    height = schedule.warmup_type == WarmupType::kLog
                 ? 1 / std::log(warmup) * std::log(iteration + 1)
                 : iteration / warmup;
  } else if (schedule.kind == ScheduleKind::kWarmupDecay) {
    height = std::max(0.0, (total - iteration) / decay);
  } else if (cosine) {
    height = (1 + std::cos(std::numbers::pi * std::min(1.0, (iteration - warmup + 1) / decay))) / 2;
  }

  if (cosine) {
    const double lowest = iteration < warmup ? schedule.warmup_min_ratio : schedule.cos_min_ratio;
    return base_lr * (lowest + ((1 - lowest) * height));
  }
  const double highest = schedule.warmup_max_lr.value_or(base_lr);
  return schedule.warmup_min_lr + ((highest - schedule.warmup_min_lr) * height);
}

}  // namespace derail
