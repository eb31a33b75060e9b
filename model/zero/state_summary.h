#pragma once

// The part of an engine's state that can be read and written without LibTorch.

#include <cstdint>
#include <functional>
#include <numeric>
#include <string>
#include <vector>

#include "model/zero/config/config.h"
#include "model/zero/progress.h"

namespace derail {

struct ParameterInfo {
  /// The first name under which the module lists it.
  std::string name;
  /// Its other names, if it is tied.
  std::vector<std::string> aliases;
  std::vector<std::int64_t> shape;
  /// A frozen parameter has weights only.
  bool trainable = true;
  /// The updates that it took part in.
  std::int64_t step = 0;
  /// Whether the window holds a gradient for it. state() answers for one rank; begin_restore()
  /// wants true if any rank said so.
  bool used = false;

  std::int64_t elements() const {
    return std::accumulate(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies());
  }
  bool operator==(const ParameterInfo&) const = default;
};

/// All that is not a tensor. It is the same on every rank, but for ParameterInfo::used.
struct StateSummary {
  int world_size = 1;
  int stage = 0;
  std::int64_t gradient_accumulation_steps = 1;
  Dtype dtype = Dtype::kFp32;
  /// The optimizer's tensors for each parameter: 0 for SGD, 1 with momentum, 2 for Adam and AdamW.
  int moments = 0;
  Progress progress;
  /// Each rank has gradient pieces for every element. Otherwise one rank has each.
  bool gradients_are_local = false;
  std::vector<ParameterInfo> parameters;

  bool operator==(const StateSummary&) const = default;
};

enum class StateKind : std::uint8_t {
  /// The fp32 master weights. For a frozen parameter, the weights in the engine's dtype.
  weights,
  /// fp32: exp_avg, or SGD's momentum buffer.
  first_moment,
  /// fp32: exp_avg_sq.
  second_moment,
  /// In the accumulation dtype, and only while the window holds something. The window's gradient
  /// is the sum of all ranks' pieces.
  gradient,
};

}  // namespace derail
