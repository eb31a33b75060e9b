#include "model/zero/gradients.h"

#include <ATen/ops/empty.h>
#include <fmt/format.h>

#include "model/env/error.h"
#include "model/env/probe.h"
#include "model/zero/interception.h"

namespace derail {
namespace {

at::TensorOptions wire_options(const EngineContext& context) {
  return context.on_device(context.config.communication_dtype());
}

/// As the kernels need it: dense, contiguous, and in memory of its own.
at::Tensor plain(at::Tensor gradient) {
  if (gradient.layout() != at::kStrided) return gradient.to_dense().contiguous();
  if (is_intercepted(gradient)) return gradient.clone(at::MemoryFormat::Contiguous);
  return gradient.is_contiguous() ? std::move(gradient) : gradient.contiguous();
}

}  // namespace

Gradients::Gradients(const EngineContext& context, const EngineParts& parts)
    : context_(context),
      parts_(parts),
      shards_(context.layout.buckets.size()),
      used_(context.module.parameters.size()),
      tally_(kernels::make_tally(context.module.device)),
      order_(expected_reduce_order(context.layout)),
      lanes_{Lane(wire_options(context)), Lane(wire_options(context))},
      awaited_(used_.size()),
      fresh_(used_.size()),
      buckets_to_launch_(used_.size()),
      spans_awaited_(shards_.size()),
      completed_(order_) {
  const at::TensorOptions options = context.on_device(context.config.accumulation_dtype());
  for (const std::size_t index : order_) {
    const Bucket& bucket = context.layout.buckets[index];
    const Extent extent = context.config.stage <= 1 ? Extent{0, bucket.size} : bucket.own;
    shards_[index] = {at::empty({extent.size}, options), extent.offset};
  }
}

void Gradients::begin_pass(bool closes) {
  reduces_ = closes || context_.config.stage >= 2;
  start_tally(closes);
  for (std::size_t parameter = 0; parameter < awaited_.size(); ++parameter) {
    const BucketRange buckets = context_.layout.placements[parameter].buckets;
    awaited_[parameter] = context_.module.infos[parameter].trainable;
    buckets_to_launch_[parameter] = buckets.end - buckets.begin;
  }
  for (const Bucket& bucket : context_.layout.buckets) {
    spans_awaited_[bucket.index] = bucket.spans.size();
  }
  completed_.clear();
  ready_ = 0;
  launched_ = 0;
}

void Gradients::add(std::size_t parameter, at::Tensor gradient) {
  if (!awaited_[parameter]) {
    throw UsageError(fmt::format(
        "parameter \"{}\" got a gradient from a nested backward pass, after its bucket was "
        "complete. Use it inside one checkpointed region, or outside all of them.",
        context_.module.infos[parameter].name));
  }
  awaited_[parameter] = false;
  const BucketRange buckets = context_.layout.placements[parameter].buckets;
  if (gradient.defined()) {
    used_[parameter] = true;
    if (buckets.begin != buckets.end) fresh_[parameter] = plain(std::move(gradient));
  }
  for (std::size_t bucket = buckets.begin; bucket < buckets.end; ++bucket) {
    if (--spans_awaited_[bucket] == 0) completed_.push_back(bucket);
  }
  while (ready_ < order_.size() && spans_awaited_[order_[ready_]] == 0) ++ready_;
}

void Gradients::stop_waiting() {
  for (std::size_t parameter = 0; parameter < awaited_.size(); ++parameter) {
    if (awaited_[parameter]) add(parameter, {});
  }
}

void Gradients::launch(std::size_t count) {
  for (; launched_ < count; ++launched_) {
    const Bucket& bucket = context_.layout.buckets[order_[launched_]];
    if (reduces_ && holding_ != Holding::local) {
      send_fresh(bucket);
    } else {
      add_locally(bucket);
      if (reduces_) send_local(bucket);
    }
    for (const Span& span : bucket.spans) {
      if (--buckets_to_launch_[span.parameter] == 0) fresh_[span.parameter].reset();
    }
  }
}

void Gradients::end_pass() {
  launch(order_.size());
  drain();
  holding_ = reduces_ ? Holding::reduced : Holding::local;
}

void Gradients::add_locally(const Bucket& bucket) {
  const Shard& whole = shard(bucket);
  if (holding_ == Holding::reduced) {
    probe<"engine: a local backward followed a reduction">();
    // The other slots' owners have added what these held.
    const std::int64_t own_end = bucket.own.offset + bucket.own.size;
    whole.view(Extent{0, bucket.own.offset}).zero_();
    whole.view(Extent{own_end, bucket.size - own_end}).zero_();
  }
  parts_.pack(context_, {bucket, fresh_, whole.tensor, holding_ != Holding::nothing});
}

void Gradients::send_local(const Bucket& bucket) {
  Lane& lane = free_lane();
  at::Tensor sent = shard(bucket).tensor;
  if (context_.config.communication_dtype() != context_.config.accumulation_dtype()) {
    sent = lane.outbox.take(bucket.size);
    copy_values(sent, shard(bucket).tensor);
  }
  post(lane, bucket, std::move(sent), /*adds_to_shard=*/false);
}

void Gradients::send_fresh(const Bucket& bucket) {
  Lane& lane = free_lane();
  const Span& span = bucket.spans.front();
  const at::Tensor& gradient = fresh_[span.parameter];
  at::Tensor sent;
  if (span.size == bucket.size && gradient.defined() &&
      gradient.scalar_type() == scalar_type(context_.config.communication_dtype())) {
    sent = gradient.view(-1).narrow(0, span.first, span.size);
  } else {
    sent = lane.outbox.take(bucket.size);
    parts_.pack(context_, {bucket, fresh_, sent});
  }
  post(lane, bucket, std::move(sent), holding_ == Holding::reduced);
}

Gradients::Lane& Gradients::free_lane() {
  Lane& lane = lanes_[next_lane_];
  next_lane_ = (next_lane_ + 1) % lanes_.size();
  finish(lane);
  return lane;
}

void Gradients::post(Lane& lane, const Bucket& bucket, at::Tensor sent, bool adds_to_shard) {
  lane.bucket = &bucket;
  lane.sent = std::move(sent);
  lane.received = lane.inbox.take(bucket.size);
  lane.adds_to_shard = adds_to_shard;
  lane.work = context_.collectives.all_to_all(bucket.reduce_purpose, lane.received, lane.sent);
}

void Gradients::finish(Lane& lane) {
  if (!lane.work) return;
  const Bucket& bucket = *lane.bucket;
  const auto sum_slots = [&](const Extent& extent) {
    parts_.sum(context_,
               {bucket,
                shard(bucket).slice(extent),
                slots_,
                {.accumulate = lane.adds_to_shard, .tally = tallied_ ? &tally_ : nullptr}});
  };
  const auto sum_part = [&](std::int64_t first, std::span<const at::Tensor> pieces) {
    slots_.assign(pieces.begin(), pieces.end());
    sum_slots({bucket.own.offset + first, pieces.front().numel()});
  };
  if (!lane.work->wait_in_parts(sum_part)) {
    slots_.clear();
    for (int rank = 0; rank < context_.world_size; ++rank) {
      slots_.emplace_back(rank == context_.rank ? lane.sent : lane.received, rank * bucket.own.size,
                          bucket.own.size);
    }
    sum_slots(bucket.own);
  }
  lane.work.reset();
  lane.sent.reset();
  lane.received.reset();
}

void Gradients::drain() {
  for (std::size_t count = 0; count < lanes_.size(); ++count) free_lane();
  // Each bucket then takes the same lane in every pass, whose buffers have grown to fit it.
  next_lane_ = 0;
}

void Gradients::start_tally(bool wanted) {
  tallied_ = wanted;
  if (wanted) tally_.zero_();
}

std::vector<std::int64_t> Gradients::reduce_and_measure() {
  if (holding_ == Holding::local) {
    probe<"engine: the step had to reduce">();
    start_tally(true);
    for (const std::size_t index : order_) send_local(context_.layout.buckets[index]);
    drain();
    holding_ = Holding::reduced;
  } else if (!tallied_) {
    start_tally(true);
    for (const std::size_t index : order_) {
      kernels::measure(shards_[index].slice(context_.layout.buckets[index].own), tally_);
    }
  }
  const at::Tensor host = tally_.cpu();
  const auto* words = host.const_data_ptr<std::int64_t>();
  return {words, words + host.numel()};
}

std::unique_ptr<Work> Gradients::gather(const Bucket& bucket) {
  return context_.collectives.all_gather(bucket.gather_purpose, shard(bucket).tensor);
}

void Gradients::clear() { restore(Holding::nothing, std::vector<bool>(used_.size())); }

void Gradients::fill_with_zeros() {
  for (const std::size_t index : order_) shards_[index].tensor.zero_();
}

void Gradients::restore(Holding holding, std::vector<bool> used) {
  holding_ = holding;
  used_ = std::move(used);
  tallied_ = false;
  // Only a pass that broke off leaves these.
  for (Lane& lane : lanes_) {
    if (lane.work) lane = Lane(wire_options(context_));
  }
  for (at::Tensor& gradient : fresh_) gradient.reset();
}

}  // namespace derail
