#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "model/zero/context.h"
#include "model/zero/parts.h"

namespace derail {

/// The gradients that the window holds, and the buckets that reduce them during backward.
///
/// Between backward passes nothing is in flight, and the window's gradient is the sum of what all
/// ranks hold. A reduction keeps that sum, so it may come at any time and more than once.
class Gradients {
 public:
  enum class Holding : std::uint8_t {
    nothing,
    /// This rank's slot of each bucket.
    reduced,
    /// The whole of each bucket. Stages 0 and 1 only.
    local,
  };

  Gradients(const EngineContext& context, const EngineParts& parts);

  /// Stages 0 and 1 reduce only in a pass that `closes` the window.
  void begin_pass(bool closes);
  /// This pass's gradient of a parameter, or an undefined tensor if it will have none.
  void add(std::size_t parameter, at::Tensor gradient);
  /// Gives up waiting for the gradients that have not come.
  void stop_waiting();
  /// How many buckets, counted along the shared order, have all their gradients.
  std::size_t ready() const { return ready_; }
  /// Starts on those of the first `count` buckets that have not been started.
  void launch(std::size_t count);
  void end_pass();

  /// Leaves the window reduced. Returns the tally of this rank's shard, on the host.
  std::vector<std::int64_t> reduce_and_measure();
  /// Stage 0: gives this rank the other ranks' reduced slots.
  std::unique_ptr<Work> gather(const Bucket& bucket);

  void clear();
  void fill_with_zeros();
  /// Takes what has been written into the shards as the window's gradient.
  void restore(Holding holding, std::vector<bool> used);

  Holding holding() const { return holding_; }
  const Shard& shard(const Bucket& bucket) const { return shards_[bucket.index]; }
  /// By parameter: whether this rank has added a gradient since the last clear().
  const std::vector<bool>& used() const { return used_; }
  /// The order in which the last pass completed the buckets. It has no effect on any bits.
  const std::vector<std::size_t>& completion_order() const { return completed_; }
  /// All ranks must adopt the same.
  void adopt_order(std::vector<std::size_t> order) { order_ = std::move(order); }

 private:
  /// One bucket in flight.
  struct Lane {
    explicit Lane(at::TensorOptions options) : outbox(options), inbox(options) {}
    Scratch outbox;
    Scratch inbox;
    const Bucket* bucket = nullptr;
    at::Tensor sent;
    at::Tensor received;
    bool adds_to_shard = false;
    std::unique_ptr<Work> work;
  };

  void add_locally(const Bucket& bucket);
  void send_local(const Bucket& bucket);
  void send_fresh(const Bucket& bucket);
  Lane& free_lane();
  void post(Lane& lane, const Bucket& bucket, at::Tensor sent, bool adds_to_shard);
  void finish(Lane& lane);
  void drain();
  void start_tally(bool wanted);

  const EngineContext& context_;
  const EngineParts& parts_;
  std::vector<Shard> shards_;
  Holding holding_ = Holding::nothing;
  std::vector<bool> used_;
  at::Tensor tally_;
  /// Whether the tally has seen the shards, or is seeing them as they are summed.
  bool tallied_ = false;

  std::vector<std::size_t> order_;
  /// Two, so that one bucket travels while the next is filled.
  std::array<Lane, 2> lanes_;
  std::size_t next_lane_ = 0;
  std::vector<kernels::Slice> slots_;

  // Of the pass under way.
  bool reduces_ = false;
  /// By parameter.
  std::vector<bool> awaited_;
  std::vector<at::Tensor> fresh_;
  std::vector<std::size_t> buckets_to_launch_;
  /// By bucket.
  std::vector<std::size_t> spans_awaited_;
  std::vector<std::size_t> completed_;
  std::size_t ready_ = 0;
  std::size_t launched_ = 0;
};

}  // namespace derail
