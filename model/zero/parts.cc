#include "model/zero/parts.h"

#include <utility>

#include "model/zero/gradients.h"

namespace derail {
namespace {

void pack_bucket(const EngineContext& /*context*/, const PackJob& job) {
  std::int64_t written = 0;
  const auto zero_up_to = [&](std::int64_t end) {
    if (!job.add && written < end) job.buffer.narrow(0, written, end - written).zero_();
  };
  for (const Span& span : job.bucket.spans) {
    const at::Tensor& gradient = job.gradients[span.parameter];
    if (!gradient.defined()) continue;
    zero_up_to(span.offset);
    const kernels::Slice values(gradient, span.first, span.size);
    kernels::sum({job.buffer, span.offset, span.size}, {&values, 1}, {.accumulate = job.add});
    written = span.offset + span.size;
  }
  zero_up_to(job.bucket.size);
}

StateSummary adapt_to_config(const EngineContext& context, StateSummary saved) {
  const EngineConfig& config = context.config;
  LossScaleState& loss_scale = saved.progress.loss_scale;
  // Only a dynamic scale has hysteresis left.
  if (!has_dynamic_loss_scale(config) || loss_scale.hysteresis_left == 0) {
    loss_scale = initial_loss_scale(config);
  }
  if (!config.managed_gradient_accumulation) saved.progress.window.manual_boundary.reset();
  if (!is_boundary(config, saved.progress)) saved.progress.window.closed = false;
  return saved;
}

}  // namespace

EngineParts::EngineParts()
    : decide_zero_grad([](const EngineContext& context, ZeroGradCall call) {
        return derail::decide_zero_grad(context.progress, call);
      }),
      loss_factor([](const EngineContext& context) {
        return context.progress.loss_scale.scale /
               static_cast<double>(context.config.gradient_accumulation_steps);
      }),
      take_gradient([](const EngineContext&, const at::Tensor& parameter) {
        return std::exchange(parameter.mutable_grad(), at::Tensor());
      }),
      pack(pack_bucket),
      sum([](const EngineContext&, const SumJob& job) {
        kernels::sum(job.shard, job.slots, job.options);
      }),
      combine_tallies([](const EngineContext&, std::span<const std::int64_t> tallies) {
        return kernels::read_tallies(tallies);
      }),
      plan_update([](const EngineContext& context, const kernels::Statistics& seen) {
        return derail::plan_update(context.config, context.world_size, context.progress.loss_scale,
                                   seen);
      }),
      clear_gradients([](const EngineContext&, ClearCause, Gradients& held) { held.clear(); }),
      adapt_saved(adapt_to_config) {}

}  // namespace derail
