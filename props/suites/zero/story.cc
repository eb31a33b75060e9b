#include "props/suites/zero/story.h"

#include <fmt/format.h>

#include <array>

#include "model/text/words.h"

namespace derail::props {
namespace {

bool ends_line(const ZeroPlan& plan, std::size_t index) {
  using enum Verdict::Effect;
  const Verdict::Effect effect = plan.prediction.verdicts[index].effect;
  return effect == applied || effect == skipped || effect == empty ||
         plan.workload.ops[index].kind == OpKind::restart || index + 1 == plan.workload.ops.size();
}

}  // namespace

std::string describe_setup(const ZeroWorkload& workload) {
  const EngineConfig& config = workload.config;
  std::string text =
      fmt::format("stage {} on {}, gas {}, {}", config.stage, counted(workload.world, "rank"),
                  config.gradient_accumulation_steps, dtype_name(config.dtype));
  if (config.accumulation_dtype() != config.dtype) {
    text += fmt::format(" accumulated in {}", dtype_name(config.accumulation_dtype()));
  }
  if (config.offload_optimizer) text += ", offload";
  if (!config.managed_gradient_accumulation) text += ", unmanaged accumulation";
  return text;
}

std::string describe_optimizer(const EngineConfig& config) {
  constexpr std::array kOptimizers = {"SGD", "Adam", "AdamW"};
  constexpr std::array kSchedules = {"", "WarmupLR", "WarmupDecayLR", "WarmupCosineLR"};
  const OptimizerConfig& optimizer = config.optimizer;
  std::string text = fmt::format(
      "{}, lr {}", kOptimizers.at(static_cast<std::size_t>(optimizer.kind)), optimizer.lr);
  const auto add_if_set = [&](std::string_view name, auto value, auto usual) {
    if (value != usual) text += fmt::format(", {} {}", name, value);
  };
  const EngineConfig plain;
  add_if_set("weight decay", optimizer.weight_decay, plain.optimizer.weight_decay);
  if (optimizer.kind == OptimizerKind::kSgd) {
    add_if_set("momentum", optimizer.momentum, plain.optimizer.momentum);
  } else {
    add_if_set("beta1", optimizer.beta1, plain.optimizer.beta1);
    add_if_set("beta2", optimizer.beta2, plain.optimizer.beta2);
    add_if_set("eps", optimizer.eps, plain.optimizer.eps);
  }
  if (!optimizer.groups.empty()) text += ", " + counted(optimizer.groups.size(), "parameter group");
  add_if_set("clipping at", config.gradient_clipping, plain.gradient_clipping);
  if (const ScheduleConfig& schedule = config.schedule; schedule.kind != ScheduleKind::kConstant) {
    text += fmt::format(", {} with {}", kSchedules.at(static_cast<std::size_t>(schedule.kind)),
                        counted(schedule.warmup_num_steps, "warm-up step"));
  }
  if (config.dtype != Dtype::kFp16) return text;
  const LossScaleConfig& scale = config.loss_scale;
  if (scale.loss_scale != 0) return fmt::format("{}, loss scale {}", text, scale.loss_scale);
  text += fmt::format(", loss scale from 2^{}", scale.initial_scale_power);
  add_if_set("scale window", scale.loss_scale_window, plain.loss_scale.loss_scale_window);
  add_if_set("hysteresis", scale.hysteresis, plain.loss_scale.hysteresis);
  add_if_set("least scale", scale.min_loss_scale, plain.loss_scale.min_loss_scale);
  return text;
}

std::string opening_line(const ZeroPlan& plan, Version version) {
  if (version == Version::as_written) {
    return fmt::format("{}; {}", describe_setup(plan.workload),
                       describe_optimizer(plan.workload.config));
  }
  return version == Version::engine_calls_only ? "the same again, with every call on the engine"
                                               : "the same again, with no restart";
}

std::optional<std::string> story_line(const ZeroPlan& plan, std::size_t index) {
  if (index > 0 && !ends_line(plan, index - 1)) return std::nullopt;
  std::size_t last = index;
  while (!ends_line(plan, last)) ++last;
  const std::string calls =
      summarize_ops(std::span(plan.workload.ops).subspan(index, last - index + 1));
  return last == index ? fmt::format("op {}: {}", index, calls)
                       : fmt::format("ops {}-{}: {}", index, last, calls);
}

std::string describe_op(const ZeroPlan& plan, std::size_t index) {
  return fmt::format("op {} ({})", index, word_of(plan.workload.ops[index]));
}

}  // namespace derail::props
