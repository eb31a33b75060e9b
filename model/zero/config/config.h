#pragma once

// What an engine is asked to do. Names and defaults are DeepSpeed's unless a comment says
// otherwise.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace derail {

enum class Dtype : std::uint8_t { kFp32, kBf16, kFp16 };

/// "fp32", "bf16" or "fp16".
std::string_view dtype_name(Dtype dtype);

/// Applies to fp16 only. In the other dtypes the scale is always 1.
struct LossScaleConfig {
  /// A static scale, or 0 for a dynamic one.
  double loss_scale = 0;
  int initial_scale_power = 16;
  /// The scale doubles after the update that follows this many clean ones, and then as often again.
  std::int64_t loss_scale_window = 1000;
  /// The overflow at which the scale starts to halve, counted since it last doubled.
  std::int64_t hysteresis = 2;
  /// Counts since the last clean update instead.
  bool consecutive_hysteresis = false;
  /// An overflow at this scale skips the update, leaves the scale there, and warns once.
  double min_loss_scale = 1;

  bool operator==(const LossScaleConfig&) const = default;
};

/// Each does what the class of that name in torch.optim does. So kAdam adds its weight decay to the
/// gradient, and kAdamW applies it to the weights.
enum class OptimizerKind : std::uint8_t { kSgd, kAdam, kAdamW };

/// Parameters whose hyperparameters differ from the optimizer's.
struct ParameterGroup {
  /// Whole parameter names, in which `*` stands for any text: "*.bias".
  std::vector<std::string> names;
  std::optional<double> lr;
  std::optional<double> weight_decay;

  bool operator==(const ParameterGroup&) const = default;
};

struct OptimizerConfig {
  OptimizerKind kind = OptimizerKind::kAdamW;
  double lr = 1e-3;
  double weight_decay = 0;
  /// Adam and AdamW only.
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  /// SGD only.
  double momentum = 0;
  /// A parameter belongs to the first group that names it.
  std::vector<ParameterGroup> groups;

  bool operator==(const OptimizerConfig&) const = default;
};

/// No scheduler, WarmupLR, WarmupDecayLR and WarmupCosineLR.
enum class ScheduleKind : std::uint8_t { kConstant, kWarmup, kWarmupDecay, kWarmupCosine };
enum class WarmupType : std::uint8_t { kLog, kLinear };

struct ScheduleConfig {
  ScheduleKind kind = ScheduleKind::kConstant;
  WarmupType warmup_type = WarmupType::kLog;
  std::int64_t warmup_num_steps = 1000;
  /// kWarmupDecay and kWarmupCosine only.
  std::int64_t total_num_steps = 0;
  /// kWarmup and kWarmupDecay only. Without a maximum, each group rises to its own lr.
  double warmup_min_lr = 0;
  std::optional<double> warmup_max_lr;
  /// kWarmupCosine only: fractions of each group's lr.
  double warmup_min_ratio = 0;
  double cos_min_ratio = 1e-4;

  bool operator==(const ScheduleConfig&) const = default;
};

struct EngineConfig {
  int stage = 0;
  std::int64_t gradient_accumulation_steps = 1;
  /// For the data loader. The engine does not read it.
  std::int64_t train_micro_batch_size_per_gpu = 1;
  bool managed_gradient_accumulation = true;

  /// Of the weights that forward sees. Master weights and optimizer state are always fp32.
  Dtype dtype = Dtype::kFp32;
  /// Both default to `dtype`.
  std::optional<Dtype> grad_accum_dtype;
  std::optional<Dtype> communication_data_type;
  LossScaleConfig loss_scale;
  /// The largest global L2 norm, or 0 for no clipping. A DeepSpeed file that omits it means 1.
  double gradient_clipping = 0;

  OptimizerConfig optimizer;
  ScheduleConfig schedule;

  /// Sizes are in elements. Any size from 0 up is valid.
  std::int64_t reduce_bucket_size = 500'000'000;
  std::int64_t allgather_bucket_size = 500'000'000;
  /// Keeps master weights and optimizer state in host memory.
  bool offload_optimizer = false;
  /// A parameter of at most this many elements stays gathered.
  std::int64_t stage3_param_persistence_threshold = 100'000;
  std::int64_t stage3_prefetch_bucket_size = 50'000'000;

  /// Each rank's generator is derived from it.
  std::uint64_t seed = 1234;

  /// Of the module's floating buffers. Unset, each keeps its own, so that a table such as RoPE's is
  /// not rounded; but a batch norm's statistics follow its weight, as LibTorch requires.
  std::optional<Dtype> buffer_dtype;

  Dtype accumulation_dtype() const { return grad_accum_dtype.value_or(dtype); }
  Dtype communication_dtype() const { return communication_data_type.value_or(dtype); }

  bool operator==(const EngineConfig&) const = default;
};

/// Throws UsageError, naming the field, if no engine can have this config.
void validate(const EngineConfig& config);

struct Hyperparameters {
  /// Before the schedule.
  double lr = 0;
  double weight_decay = 0;

  bool operator==(const Hyperparameters&) const = default;
};

/// The index of the first group that names the parameter.
std::optional<std::size_t> group_of(const OptimizerConfig& optimizer, std::string_view name);
Hyperparameters hyperparameters_of(const OptimizerConfig& optimizer, std::string_view name);

/// The rate of the next update, for a group whose lr is `base_lr`, once `applied_updates` updates
/// have moved the weights. Skipped and empty updates do not count. As in DeepSpeed, whose scheduler
/// is first stepped after the first update, a warm-up spends two updates at its lowest rate.
double learning_rate(const ScheduleConfig& schedule, double base_lr, std::int64_t applied_updates);

}  // namespace derail
