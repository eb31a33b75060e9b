#pragma once

#include <memory>
#include <vector>

#include "model/zero/context.h"

namespace derail {

/// This rank's weights, by bucket: the *working* ones that forward sees, and the fp32 masters.
class Weights {
 public:
  /// Gives every rank the parameters and buffers of rank 0, and makes each resident parameter a
  /// view of the working weights.
  explicit Weights(const EngineContext& context);

  /// The whole of a resident bucket, and this rank's slot of any other.
  const Shard& working(const Bucket& bucket) const { return working_[bucket.index]; }
  /// It covers Bucket::kept. For a frozen bucket, or in fp32 without offload, it is working().
  const Shard& master(const Bucket& bucket) const { return master_[bucket.index]; }
  bool has_separate_master(const Bucket& bucket) const;

  void round_master_to_working(const Bucket& bucket);
  /// Sends this rank's working slot to the others. Null if they have no need of it.
  std::unique_ptr<Work> publish(const Bucket& bucket);

 private:
  void take_over(const Group& group);
  void broadcast_parameters(const Bucket& bucket, const at::Tensor& whole) const;
  void broadcast_buffers() const;

  const EngineContext& context_;
  std::vector<Shard> working_;
  std::vector<Shard> master_;
  Scratch host_working_;
};

}  // namespace derail
