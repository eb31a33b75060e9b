#pragma once

// The numeric oracle: one unsharded torch::optim run, in fp64, with a bound on how far an engine's
// rounding can take it from there. tolerance.h has the bound.

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "props/suites/zero/tolerance.h"
#include "props/suites/zero/workload.h"

namespace derail::props {

class Oracle {
 public:
  /// `plan` must outlive it.
  Oracle(const ZeroPlan& plan, const std::string& device);
  ~Oracle();

  /// Adds up the gradients of these micro-batches on every rank. `weights` are the engine's own, so
  /// that one update's rounding does not carry into the next one's gradient.
  WindowGradient gradient(const Weights& weights, std::span<const int> micro_batches,
                          double loss_scale) const;
  /// The weights after the next update.
  std::vector<std::vector<Bounded>> update(const Weights& weights, const WindowGradient& gradient);

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

/// hash_tensor of each parameter as a forward pass must read it.
std::vector<std::uint64_t> hashes_in_dtype(const ModelLayout& layout, const Weights& weights,
                                           Dtype dtype);

}  // namespace derail::props
