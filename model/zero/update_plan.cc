#include "model/zero/update_plan.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "model/env/probe.h"

namespace derail {

bool has_dynamic_loss_scale(const EngineConfig& config) {
  return config.dtype == Dtype::kFp16 && config.loss_scale.loss_scale == 0;
}

LossScaleState initial_loss_scale(const EngineConfig& config) {
  if (config.dtype != Dtype::kFp16) return {};
  if (!has_dynamic_loss_scale(config)) return {.scale = config.loss_scale.loss_scale};
  return {.scale = std::ldexp(1.0, config.loss_scale.initial_scale_power),
          .hysteresis_left = config.loss_scale.hysteresis};
}

LossScaleState next_loss_scale(const EngineConfig& config, LossScaleState state, bool overflow) {
  if (!has_dynamic_loss_scale(config)) return state;
  const LossScaleConfig& rule = config.loss_scale;
  if (overflow) {
    state.stable_updates = 0;
    if (state.hysteresis_left > 1) {
      probe<"engine: hysteresis absorbed an overflow">();
      --state.hysteresis_left;
    } else {
      probe<"engine: the loss scale fell">();
      state.scale = std::max(state.scale / 2, rule.min_loss_scale);
    }
    return state;
  }
  const bool grows = state.stable_updates > 0 && state.stable_updates % rule.loss_scale_window == 0;
  if (grows || rule.consecutive_hysteresis) state.hysteresis_left = rule.hysteresis;
  if (grows) {
    probe<"engine: the loss scale grew">();
    state.scale *= 2;
  }
  ++state.stable_updates;
  return state;
}

bool loss_scale_is_exhausted(const EngineConfig& config, const LossScaleState& state) {
  return has_dynamic_loss_scale(config) && state.hysteresis_left <= 1 &&
         state.scale <= config.loss_scale.min_loss_scale;
}

UpdatePlan plan_update(const EngineConfig& config, int world_size, const LossScaleState& loss_scale,
                       const kernels::Statistics& seen) {
  UpdatePlan plan{.skip = !seen.finite,
                  .unscale = 1 / (loss_scale.scale * world_size),
                  .norm = std::numeric_limits<double>::infinity(),
                  .next_loss_scale = next_loss_scale(config, loss_scale, !seen.finite)};
  if (plan.skip) return plan;
  plan.norm = std::sqrt(seen.squared_norm) * plan.unscale;
  if (config.gradient_clipping > 0) {
    // As torch.nn.utils.clip_grad_norm_ does.
    plan.clip = std::min(1.0, config.gradient_clipping / (plan.norm + 1e-6));
  }
  return plan;
}

}  // namespace derail
