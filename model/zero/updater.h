#pragma once

#include <cstdint>
#include <vector>

#include "model/zero/context.h"
#include "model/zero/gradients.h"
#include "model/zero/weights.h"

namespace derail {

/// The tensors that an optimizer keeps for each parameter.
int moment_count(const OptimizerConfig& optimizer);

/// The optimizer's state for this rank's shard, and the step that uses it.
class Updater {
 public:
  Updater(const EngineContext& context, Weights& weights, Gradients& gradients);

  /// Updates the parameters that `used` marks, from the reduced gradients times `gradient_scale`.
  /// On return every rank has the new resident weights.
  void apply(const std::vector<bool>& used, double gradient_scale);

  /// Takes `steps` as the parameters' step counts. Zeroes the moments, but for the first
  /// `moments_to_fill`, which the caller will overwrite.
  void reset(std::vector<std::int64_t> steps, int moments_to_fill);
  const std::vector<std::int64_t>& steps() const { return steps_; }
  /// They cover Bucket::kept. Undefined if the optimizer has no such moment.
  const Shard& first_moment(const Bucket& bucket) const { return state_[bucket.index].first; }
  const Shard& second_moment(const Bucket& bucket) const { return state_[bucket.index].second; }

 private:
  struct BucketState {
    std::vector<Span> spans;
    Shard first;
    Shard second;
  };

  void update(const Bucket& bucket, const std::vector<bool>& used, double gradient_scale);
  kernels::UpdateRule rule_for(std::size_t parameter, double gradient_scale) const;

  const EngineContext& context_;
  Weights& weights_;
  Gradients& gradients_;
  std::vector<BucketState> state_;
  /// By parameter.
  std::vector<Hyperparameters> hyperparameters_;
  std::vector<std::int64_t> steps_;
  Scratch host_gradient_;
};

}  // namespace derail
