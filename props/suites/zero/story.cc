#include "props/suites/zero/story.h"

#include <fmt/format.h>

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

std::string opening_line(const ZeroPlan& plan, Version version) {
  if (version == Version::as_written) return describe_setup(plan.workload);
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
