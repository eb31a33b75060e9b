#pragma once

// The steps of an engine that can be replaced or wrapped from outside. Not a public interface.

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <span>

#include "model/zero/context.h"
#include "model/zero/update_plan.h"
#include "model/zero/window.h"

namespace derail {

class Gradients;

/// Puts one backward pass's gradients into a whole bucket.
struct PackJob {
  const Bucket& bucket;
  /// By parameter. Contiguous, or undefined where this rank has none.
  std::span<const at::Tensor> gradients;
  const at::Tensor& buffer;
  /// Add to what `buffer` holds, rather than replace it.
  bool add = false;
};

/// Sums the ranks' slots of a bucket, or the same part of each, into this rank's shard.
struct SumJob {
  const Bucket& bucket;
  kernels::Slice shard;
  /// In rank order.
  std::span<const kernels::Slice> slots;
  kernels::SumOptions options;
};

enum class ClearCause : std::uint8_t { update, zero_grad };

/// A new one holds the real steps. While a backward pass runs, the context's progress is still that
/// of before the pass.
struct EngineParts {
  EngineParts();

  template <typename Result, typename... Arguments>
  using Part = std::function<Result(const EngineContext&, Arguments...)>;

  Part<ZeroGradOutcome, ZeroGradCall> decide_zero_grad;
  /// What backward multiplies the loss by.
  Part<double> loss_factor;
  /// Moves what autograd has just computed out of a parameter.
  Part<at::Tensor, const at::Tensor&> take_gradient;
  Part<void, const PackJob&> pack;
  Part<void, const SumJob&> sum;
  /// From the tally of each rank's shard, laid end to end in rank order.
  Part<kernels::Statistics, std::span<const std::int64_t>> combine_tallies;
  Part<UpdatePlan, const kernels::Statistics&> plan_update;
  Part<void, ClearCause, Gradients&> clear_gradients;
  /// The saved state as this engine's config has it go on.
  Part<StateSummary, StateSummary> adapt_saved;
};

}  // namespace derail
