#include "props/zoo/gradient/bugs.h"

#include <ATen/ops/zeros.h>
#include <ATen/ops/zeros_like.h>

#include <algorithm>
#include <map>
#include <memory>

#include "model/zero/parts.h"

namespace derail::props {
namespace {

using Context = const EngineContext&;
/// By bucket.
using Buffers = std::map<std::size_t, at::Tensor>;

bool flag_is_true(Context context) { return is_boundary(context.config, context.progress); }

/// zero_grad clears as if forced wherever `clears(context, call)`.
template <typename Condition>
void clear_when(EngineParts& parts, Condition clears) {
  parts.decide_zero_grad = [real = parts.decide_zero_grad, clears](Context context,
                                                                   ZeroGradCall call) {
    call.force = call.force || clears(context, call);
    return real(context, call);
  };
}

/// A reduction replaces the shard wherever `overwrites(context)`.
template <typename Condition>
void overwrite_when(EngineParts& parts, Condition overwrites) {
  parts.sum = [real = parts.sum, overwrites](Context context, SumJob job) {
    if (overwrites(context)) job.options.accumulate = false;
    real(context, job);
  };
}

void clear_in_mid_window(EngineParts& parts) {
  clear_when(parts, [](Context context, ZeroGradCall call) {
    return context.config.stage <= 1 && call.caller == Caller::engine;
  });
}

void reset_micro_step_id(EngineParts& parts) {
  parts.decide_zero_grad = [real = parts.decide_zero_grad](Context context, ZeroGradCall call) {
    ZeroGradOutcome outcome = real(context, call);
    if (context.config.stage == 3 && call.caller == Caller::optimizer) {
      outcome.progress.counters.micro_step_id = 0;
    }
    return outcome;
  };
  overwrite_when(parts, [](Context context) {
    return context.config.stage == 3 && context.progress.counters.micro_step_id == 0;
  });
}

void trust_the_flag(EngineParts& parts) {
  clear_when(parts, [](Context context, ZeroGradCall) { return flag_is_true(context); });
}

void arm_overwrite_when_ignored(EngineParts& parts) {
  const auto armed = std::make_shared<bool>(false);
  parts.decide_zero_grad = [real = parts.decide_zero_grad, armed](Context context,
                                                                  ZeroGradCall call) {
    const ZeroGradOutcome outcome = real(context, call);
    if (!outcome.clears) *armed = true;
    return outcome;
  };
  overwrite_when(parts, [armed](Context context) { return context.config.stage == 3 && *armed; });
}

void guard_own_clearing(EngineParts& parts) {
  parts.take_gradient = [real = parts.take_gradient](Context context, const at::Tensor& parameter) {
    if (context.config.stage == 2 && !flag_is_true(context)) return parameter.grad().clone();
    return real(context, parameter);
  };
}

void overwrite_accumulator(EngineParts& parts) {
  overwrite_when(parts, [](Context context) { return context.config.stage == 2; });
}

void keep_last_backward(EngineParts& parts) {
  overwrite_when(parts, [](Context context) {
    const EngineConfig& config = context.config;
    return config.gradient_accumulation_steps == 1 && (config.stage == 1 || config.stage == 2);
  });
}

void offload_first_and_last(EngineParts& parts) {
  parts.sum = [real = parts.sum](Context context, const SumJob& job) {
    const bool in_the_middle =
        job.options.accumulate && !step_updates(context.config, context.progress);
    if (context.config.stage == 2 && context.config.offload_optimizer && in_the_middle) return;
    real(context, job);
  };
}

void keep_stale_offload_accumulator(EngineParts& parts) {
  parts.sum = [real = parts.sum, kept = std::make_shared<Buffers>()](Context context, SumJob job) {
    const EngineConfig& config = context.config;
    // A window's first backward bypasses the accumulator, and nothing ever clears that.
    if (!config.offload_optimizer || config.gradient_accumulation_steps != 1 ||
        (config.stage != 1 && config.stage != 2) || !job.options.accumulate) {
      return real(context, job);
    }
    at::Tensor& accumulator = (*kept)[job.bucket.index];
    if (!accumulator.defined()) {
      accumulator = at::zeros({job.bucket.own.size}, context.on_device(Dtype::kFp32));
    }
    kernels::sum(accumulator, job.slots, {.accumulate = true});
    const kernels::Slice total(accumulator);
    job.slots = {&total, 1};
    job.options.accumulate = false;
    real(context, job);
  };
}

void add_last_after_reduction(EngineParts& parts) {
  const auto late = std::make_shared<Buffers>();
  parts.pack = [real = parts.pack, late](Context context, const PackJob& job) {
    const EngineConfig& config = context.config;
    if (config.dtype != Dtype::kBf16 || config.accumulation_dtype() != Dtype::kFp32 || !job.add ||
        !flag_is_true(context)) {
      return real(context, job);
    }
    at::Tensor& aside = (*late)[job.bucket.index];
    if (!aside.defined()) aside = at::zeros_like(job.buffer);
    real(context, {job.bucket, job.gradients, aside, /*add=*/true});
  };
  parts.sum = [real = parts.sum, late](Context context, const SumJob& job) {
    const auto aside = late->extract(job.bucket.index);
    if (!aside) return real(context, job);
    real(context, {job.bucket, job.shard, job.slots});
    // This rank's own gradient stands in for the mean over ranks.
    const kernels::Slice own(aside.mapped(), job.bucket.own.offset, job.bucket.own.size);
    kernels::sum(job.shard, {&own, 1},
                 {.accumulate = true,
                  .scale = static_cast<float>(context.world_size),
                  .tally = job.options.tally});
  };
}

void never_clear_after_update(EngineParts& parts) {
  parts.clear_gradients = [real = parts.clear_gradients](Context context, ClearCause cause,
                                                         Gradients& gradients) {
    const EngineConfig& config = context.config;
    if (config.stage == 0 && config.dtype == Dtype::kBf16 && cause == ClearCause::update) return;
    real(context, cause, gradients);
  };
}

void leave_loss_unscaled(EngineParts& parts) {
  parts.loss_factor = [real = parts.loss_factor](Context context) {
    return real(context) / (context.config.stage == 0 ? context.progress.loss_scale.scale : 1);
  };
}

void unscale_by_grown_scale(EngineParts& parts) {
  parts.plan_update = [real = parts.plan_update](Context context, const kernels::Statistics& seen) {
    UpdatePlan plan = real(context, seen);
    plan.unscale *= context.progress.loss_scale.scale / plan.next_loss_scale.scale;
    return plan;
  };
}

void keep_overflow_to_oneself(EngineParts& parts) {
  parts.combine_tallies = [real = parts.combine_tallies](Context context,
                                                         std::span<const std::int64_t> tallies) {
    const kernels::Statistics all = real(context, tallies);
    if (all.finite) return all;
    return real(context, tallies.subspan(context.rank * kernels::kTallySize, kernels::kTallySize));
  };
}

void skip_check_in_bf16(EngineParts& parts) {
  parts.plan_update = [real = parts.plan_update](Context context, kernels::Statistics seen) {
    if (context.config.dtype == Dtype::kBf16 && !seen.finite) seen = {};
    return real(context, seen);
  };
}

void forget_open_window(EngineParts& parts) {
  parts.adapt_saved = [real = parts.adapt_saved](Context context, StateSummary saved) {
    Progress& progress = saved.progress;
    progress.counters.micro_steps -=
        progress.counters.micro_steps % saved.gradient_accumulation_steps;
    progress.counters.micro_step_id = 0;
    progress.window = {.manual_boundary = progress.window.manual_boundary};
    return real(context, std::move(saved));
  };
}

void clip_upwards(EngineParts& parts) {
  parts.plan_update = [real = parts.plan_update](Context context, const kernels::Statistics& seen) {
    UpdatePlan plan = real(context, seen);
    if (context.config.gradient_clipping > 0) {
      plan.clip = std::max(1.0, context.config.gradient_clipping / (plan.norm + 1e-6));
    }
    return plan;
  };
}

void forget_step_counts(EngineParts& parts) {
  parts.adapt_saved = [real = parts.adapt_saved](Context context, StateSummary saved) {
    for (ParameterInfo& parameter : saved.parameters) parameter.step = 0;
    return real(context, std::move(saved));
  };
}

void send_bucket_early(EngineParts& parts) {
  parts.pack = [real = parts.pack](Context context, PackJob job) {
    if (context.config.stage < 2 || job.bucket.spans.size() < 2) return real(context, job);
    // Backward comes to a bucket's first parameter last.
    std::vector<at::Tensor> finished(job.gradients.begin(), job.gradients.end());
    finished[job.bucket.spans.front().parameter].reset();
    job.gradients = finished;
    real(context, job);
  };
}

constexpr const char* kCountsOnce = "each-micro-batch-counts-once";
constexpr const char* kMatchesOracle = "matches-oracle";
constexpr const char* kOverflowSkips = "overflow-skips-update";
constexpr const char* kRestartChangesNothing = "restart-changes-nothing";
constexpr const char* kDraft = "draft of DeepSpeed pull request 6554";

}  // namespace

std::vector<Bug> gradient_bugs() {
  return {
      {"zero-grad-drops-open-window",
       "At stages 0 and 1, the engine's zero_grad in mid-window drops the micro-batches so far.",
       "DeepSpeed 0.15.1 to 0.20.3; pull request 6554", kCountsOnce, clear_in_mid_window},
      {"zero-grad-resets-micro-step-id",
       "At stage 3, the optimizer's zero_grad resets the micro-step id, so the next reduction "
       "overwrites.",
       "DeepSpeed 0.15.1 to 0.20.3; pull request 6554", "calls-interchangeable",
       reset_micro_step_id},
      {"zero-grad-trusts-boundary-flag",
       "zero_grad goes by the boundary flag alone, and clears at the top of the last micro-step.",
       kDraft, kCountsOnce, trust_the_flag},
      {"ignored-zero-grad-arms-overwrite",
       "An ignored zero_grad still makes reductions overwrite, which stage 3 never undoes.", kDraft,
       kCountsOnce, arm_overwrite_when_ignored},
      {"reduced-gradient-sent-again",
       "Stage 2's own clearing after a reduction is ignored in mid-window, so gradients count more "
       "than once.",
       kDraft, kCountsOnce, guard_own_clearing},
      {"accumulator-overwritten",
       "Stage 2 overwrites its accumulator, so only the last micro-batch counts.",
       "DeepSpeed 0.17.6 to 0.18.2; 7718", kCountsOnce, overwrite_accumulator},
      {"only-last-backward-counts",
       "With gas 1 and several backwards before one step, stages 1 and 2 keep only the last.",
       "DeepSpeed 0.18.3 to 0.19.5; allenai/open-instruct 1498", kCountsOnce, keep_last_backward},
      {"offload-drops-middle-micro-batches",
       "Stage 2 with offload keeps only the first and the last micro-batch of a window.",
       "DeepSpeed 7967", kCountsOnce, offload_first_and_last},
      {"offload-reapplies-earlier-windows",
       "With offload, gas 1 and several backwards, the first is dropped and earlier windows apply "
       "again.",
       "DeepSpeed 0.19.0 to 0.19.5", kCountsOnce, keep_stale_offload_accumulator},
      {"last-micro-batch-misses-reduction",
       "In bf16 with fp32 accumulation, the last micro-batch is added after the reduction.",
       "DeepSpeed 7985", kCountsOnce, add_last_after_reduction},
      {"bf16-update-never-clears", "Stage 0 in bf16 keeps its gradients after an update.",
       "DeepSpeed 7839", kCountsOnce, never_clear_after_update},
      {"unscales-unscaled-loss", "Stage 0 in fp16 unscales a loss that it never scaled.",
       "DeepSpeed 8393", kCountsOnce, leave_loss_unscaled},
      {"scale-grows-before-unscale",
       "The loss scale doubles before the gradient is unscaled, so that update is halved.",
       "DeepSpeed to 0.19.5; 2686", kCountsOnce, unscale_by_grown_scale},
      {"overflow-not-shared",
       "An overflow in one shard is not told to the other ranks, which part ways with it.",
       "DeepSpeed 7580", "ranks-agree", keep_overflow_to_oneself},
      {"bf16-inf-reaches-weights", "In bf16 an infinite gradient is applied.", "DeepSpeed 8035",
       kOverflowSkips, skip_check_in_bf16},
      {"resume-loses-open-window",
       "A resume in mid-window loses the partial sum and shifts every later window.",
       "DeepSpeed 0.19.5 and 0.20.3", kRestartChangesNothing, forget_open_window},
      {"clipping-scales-up", "Clipping takes the larger of 1 and the coefficient.",
       "DeepSpeed 5150", kMatchesOracle, clip_upwards},
      {"resume-loses-step-count", "A resume loses the optimizer's step count.", "DeepSpeed 4396",
       kRestartChangesNothing, forget_step_counts},
      {"bucket-reduced-too-early",
       "A bucket is reduced before the last gradient in it has been written.", "DeepSpeed 8080",
       kCountsOnce, send_bucket_early},
  };
}

}  // namespace derail::props
