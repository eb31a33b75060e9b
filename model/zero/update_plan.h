#pragma once

// What an update does with a reduced gradient: the skip, the unscaling, the clipping and the next
// loss scale.

#include "model/zero/config/config.h"
#include "model/zero/kernels/kernels.h"
#include "model/zero/progress.h"

namespace derail {

bool has_dynamic_loss_scale(const EngineConfig& config);
LossScaleState initial_loss_scale(const EngineConfig& config);
LossScaleState next_loss_scale(const EngineConfig& config, LossScaleState state, bool overflow);
/// Whether an overflow now would have to lower a dynamic scale that is already min_loss_scale.
bool loss_scale_is_exhausted(const EngineConfig& config, const LossScaleState& state);

struct UpdatePlan {
  bool skip = false;
  /// Turns the sum over ranks of scaled gradients into their mean.
  double unscale = 1;
  /// Of that mean.
  double norm = 0;
  double clip = 1;
  LossScaleState next_loss_scale;
};

/// `seen` is about the sum over ranks of the gradients, as `loss_scale` scaled them.
UpdatePlan plan_update(const EngineConfig& config, int world_size, const LossScaleState& loss_scale,
                       const kernels::Statistics& seen);

}  // namespace derail
