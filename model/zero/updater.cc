#include "model/zero/updater.h"

#include <ATen/ops/zeros.h>

#include <algorithm>

#include "model/env/probe.h"

namespace derail {
namespace {

kernels::Method method_of(OptimizerKind kind) {
  if (kind == OptimizerKind::kSgd) return kernels::Method::sgd;
  return kind == OptimizerKind::kAdam ? kernels::Method::adam : kernels::Method::adamw;
}

}  // namespace

int moment_count(const OptimizerConfig& optimizer) {
  if (optimizer.kind != OptimizerKind::kSgd) return 2;
  return optimizer.momentum != 0 ? 1 : 0;
}

Updater::Updater(const EngineContext& context, Weights& weights, Gradients& gradients)
    : context_(context),
      weights_(weights),
      gradients_(gradients),
      state_(context.layout.buckets.size()),
      steps_(context.module.infos.size()),
      host_gradient_(context.on_host(context.config.accumulation_dtype())) {
  for (const ParameterInfo& info : context.module.infos) {
    hyperparameters_.push_back(hyperparameters_of(context.config.optimizer, info.name));
  }
  const int moments = moment_count(context.config.optimizer);
  for (const Bucket& bucket : context.layout.buckets) {
    if (!context.layout.group_of(bucket).trainable) continue;
    const auto zeros = [&] {
      return Shard{at::zeros({bucket.kept.size}, context.optimizer_memory()), bucket.kept.offset};
    };
    state_[bucket.index] = {spans_within(bucket, bucket.kept), moments >= 1 ? zeros() : Shard{},
                            moments >= 2 ? zeros() : Shard{}};
  }
}

void Updater::apply(const std::vector<bool>& used, double gradient_scale) {
  for (std::size_t parameter = 0; parameter < used.size(); ++parameter) {
    if (used[parameter]) {
      ++steps_[parameter];
      // So that autograd refuses a graph that saved the old values.
      context_.module.parameters[parameter].unsafeGetTensorImpl()->bump_version();
    } else if (context_.module.infos[parameter].trainable) {
      probe<"engine: no rank used a parameter">();
    }
  }
  std::vector<const Bucket*> buckets;
  for (const Bucket& bucket : context_.layout.buckets) {
    if (std::ranges::any_of(bucket.spans, [&](const Span& span) { return used[span.parameter]; })) {
      buckets.push_back(&bucket);
    }
  }

  // Either way, one bucket travels while another is updated.
  std::vector<std::unique_ptr<Work>> arriving;
  std::vector<std::unique_ptr<Work>> leaving;
  if (context_.config.stage == 0) {
    for (const Bucket* bucket : buckets) arriving.push_back(gradients_.gather(*bucket));
  }
  for (std::size_t index = 0; index < buckets.size(); ++index) {
    if (!arriving.empty()) arriving[index]->wait();
    update(*buckets[index], used, gradient_scale);
    if (auto work = weights_.publish(*buckets[index])) leaving.push_back(std::move(work));
  }
  for (const auto& work : leaving) work->wait();
}

void Updater::update(const Bucket& bucket, const std::vector<bool>& used, double gradient_scale) {
  const BucketState& state = state_[bucket.index];
  const bool offloaded = context_.config.offload_optimizer;
  Shard gradient = gradients_.shard(bucket);
  if (offloaded) {
    gradient = {host_gradient_.take(bucket.kept.size).copy_(gradient.view(bucket.kept)),
                bucket.kept.offset};
  }
  const bool rounds_in_kernel = !offloaded && weights_.has_separate_master(bucket);

  for (auto span = state.spans.begin(); span != state.spans.end();) {
    const std::size_t parameter = span->parameter;
    // Neighbours under one rule share a call, which on a GPU is a launch. Padding stays out, since
    // Adam with an eps of 0 would turn its zeros into NaN.
    Extent run{span->offset, span->size};
    for (++span;
         span != state.spans.end() && span->offset == run.offset + run.size &&
         used[span->parameter] == used[parameter] && steps_[span->parameter] == steps_[parameter] &&
         hyperparameters_[span->parameter] == hyperparameters_[parameter];
         ++span) {
      run.size += span->size;
    }
    if (!used[parameter]) continue;
    kernels::update(
        {.master = weights_.master(bucket).slice(run),
         .gradient = gradient.slice(run),
         .first_moment = state.first.slice(run),
         .second_moment = state.second.slice(run),
         .working = rounds_in_kernel ? weights_.working(bucket).slice(run) : kernels::Slice()},
        rule_for(parameter, gradient_scale));
  }
  if (offloaded) weights_.round_master_to_working(bucket);
}

kernels::UpdateRule Updater::rule_for(std::size_t parameter, double gradient_scale) const {
  const OptimizerConfig& optimizer = context_.config.optimizer;
  return {.method = method_of(optimizer.kind),
          .gradient_scale = gradient_scale,
          .step = steps_[parameter],
          .lr = learning_rate(context_.config.schedule, hyperparameters_[parameter].lr,
                              context_.progress.counters.applied_updates()),
          .weight_decay = hyperparameters_[parameter].weight_decay,
          .momentum = optimizer.kind == OptimizerKind::kSgd ? optimizer.momentum : 0,
          .beta1 = optimizer.beta1,
          .beta2 = optimizer.beta2,
          .eps = optimizer.eps};
}

void Updater::reset(std::vector<std::int64_t> steps, int moments_to_fill) {
  steps_ = std::move(steps);
  for (const BucketState& state : state_) {
    if (moments_to_fill < 1 && state.first.tensor.defined()) state.first.tensor.zero_();
    if (moments_to_fill < 2 && state.second.tensor.defined()) state.second.tensor.zero_();
  }
}

}  // namespace derail
