#include "model/zero/weights.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <optional>
#include <string>

namespace derail {
namespace {

/// Nothing if it keeps its own.
std::optional<Dtype> dtype_of_buffer(const EngineContext& context, const std::string& name) {
  if (context.config.buffer_dtype) return context.config.buffer_dtype;
  const std::string layer = name.substr(0, name.rfind('.') + 1);
  // batch_norm throws unless its statistics have the dtype of its weight.
  const bool follows_weight =
      (name == layer + "running_mean" || name == layer + "running_var") &&
      std::ranges::count(context.module.infos, layer + "weight", &ParameterInfo::name) > 0;
  return follows_weight ? std::optional(context.config.dtype) : std::nullopt;
}

}  // namespace

Weights::Weights(const EngineContext& context)
    : context_(context),
      working_(context.layout.buckets.size()),
      master_(context.layout.buckets.size()),
      host_working_(context.on_host(context.config.dtype)) {
  for (const Group& group : context.layout.groups) take_over(group);
  broadcast_buffers();
}

bool Weights::has_separate_master(const Bucket& bucket) const {
  return context_.layout.group_of(bucket).trainable &&
         (context_.config.dtype != Dtype::kFp32 || context_.config.offload_optimizer);
}

void Weights::take_over(const Group& group) {
  const at::TensorOptions options = context_.on_device(context_.config.dtype);
  const at::Tensor flat = group.resident ? at::empty({group.size}, options) : at::Tensor();
  const bool arrives_in_place = group.resident && context_.config.dtype == Dtype::kFp32;
  Scratch arrival(context_.on_device(Dtype::kFp32));
  for (const Bucket& bucket : context_.layout.buckets_in(group.buckets)) {
    Shard& working = working_[bucket.index];
    working = group.resident ? Shard{flat.narrow(0, bucket.start, bucket.size)}
                             : Shard{at::empty({bucket.own.size}, options), bucket.own.offset};
    const Shard whole = arrives_in_place ? working : Shard{arrival.take(bucket.size)};
    broadcast_parameters(bucket, whole.tensor);
    if (!arrives_in_place) {
      copy_values(working.tensor, whole.slice(Extent{working.origin, working.tensor.numel()}));
    }
    Shard& master = master_[bucket.index];
    master = working;
    if (has_separate_master(bucket)) {
      master = {at::empty({bucket.kept.size}, context_.optimizer_memory()), bucket.kept.offset};
      master.tensor.copy_(whole.view(bucket.kept));
    }
  }
  if (!group.resident) return;
  for (const std::size_t index : group.parameters) {
    const at::Tensor& parameter = context_.module.parameters[index];
    const std::int64_t start = context_.layout.placements[index].start;
    parameter.set_data(flat.narrow(0, start, parameter.numel()).view(parameter.sizes()));
  }
}

void Weights::broadcast_parameters(const Bucket& bucket, const at::Tensor& whole) const {
  if (context_.rank == 0) {
    whole.zero_();
    for (const Span& span : bucket.spans) {
      const at::Tensor values = context_.module.parameters[span.parameter].detach().reshape(-1);
      whole.narrow(0, span.offset, span.size).copy_(values.narrow(0, span.first, span.size));
    }
  }
  context_.collectives.broadcast("initial weights", whole, 0)->wait();
}

void Weights::broadcast_buffers() const {
  for (const auto& [name, buffer] : context_.module.buffers) {
    if (const auto dtype = dtype_of_buffer(context_, name); dtype && buffer.is_floating_point()) {
      buffer.set_data(buffer.detach().to(scalar_type(*dtype)));
    }
    if (buffer.numel() == 0) continue;
    const at::Tensor copy =
        at::empty(buffer.sizes(), buffer.options().device(context_.module.device));
    copy.copy_(buffer.detach());
    context_.collectives.broadcast("initial buffers", copy.view(-1), 0)->wait();
    buffer.set_data(copy.to(buffer.device()));
  }
}

void Weights::round_master_to_working(const Bucket& bucket) {
  if (!has_separate_master(bucket)) return;
  at::Tensor values = master(bucket).tensor;
  if (!context_.config.offload_optimizer) {
    copy_values(working(bucket).slice(bucket.kept), values);
    return;
  }
  if (context_.config.dtype != Dtype::kFp32) {
    // Rounded on the host, half as many bytes cross the bus.
    values = host_working_.take(bucket.kept.size);
    copy_values(values, master(bucket).tensor);
  }
  working(bucket).view(bucket.kept).copy_(values);
}

std::unique_ptr<Work> Weights::publish(const Bucket& bucket) {
  if (context_.config.stage == 0 || !context_.layout.group_of(bucket).resident) return nullptr;
  return context_.collectives.all_gather(bucket.gather_purpose, working(bucket).tensor);
}

}  // namespace derail
