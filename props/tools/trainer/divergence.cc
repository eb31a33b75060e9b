#include "props/tools/trainer/divergence.h"

#include <fmt/format.h>

#include "model/checkpoint/directory.h"
#include "model/env/error.h"
#include "model/env/files.h"
#include "model/zero/update_plan.h"

namespace derail::props {

void DivergenceWatch::after_step(const Progress& before, const Progress& after) {
  if (after.counters.applied_updates() > before.counters.applied_updates()) skips_in_a_row_ = 0;
  if (after.counters.skipped_steps == before.counters.skipped_steps) return;
  const Step step = after.counters.micro_steps;
  if (loss_scale_is_exhausted(config_, before.loss_scale)) {
    give_up(step, fmt::format("the gradient overflows even at min_loss_scale ({})",
                              config_.loss_scale.min_loss_scale));
  }
  if (!has_dynamic_loss_scale(config_) && ++skips_in_a_row_ == kMostSkips) {
    give_up(step,
            fmt::format("{} updates in a row were skipped for an inf or NaN gradient{}", kMostSkips,
                        config_.dtype == Dtype::kFp16 ? ", under a static loss_scale" : ""));
  }
}

void DivergenceWatch::give_up(Step step, std::string_view cause) const {
  throw Error(fmt::format(
      "training diverged at step {}: {}. {} Change the config, such as its lr, and run again.",
      step, cause,
      last_saved_ ? fmt::format("The last good checkpoint is {}.",
                                join_path(model_dir_, checkpoint_name(*last_saved_)))
                  : "Nothing was saved."));
}

void DivergenceWatch::refuse_checkpoint(const std::string& path) {
  throw Error(fmt::format(
      "{}: its held-out loss is not finite, so training had diverged by then. Move it away to "
      "resume from an earlier checkpoint.",
      path));
}

}  // namespace derail::props
