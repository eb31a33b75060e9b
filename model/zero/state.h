#pragma once

// An engine's state in terms of the model, with no trace of buckets or padding. It is all that a
// checkpoint format needs to know.
//
// To save:     write what Engine::state() gives on each rank.
// To restore:  Engine::begin_restore(), fill every target, Engine::finish_restore().

#include <ATen/core/Tensor.h>

#include <cstddef>
#include <cstdint>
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

/// Consecutive elements, in row-major order, of one kind of state of one parameter.
struct Piece {
  /// An index into the `parameters` that come with it.
  std::size_t parameter = 0;
  StateKind kind = StateKind::weights;
  std::int64_t first = 0;
  /// A flat, contiguous view of the engine's own memory, on its device or on the host. Never empty.
  at::Tensor values;
};

struct NamedTensor {
  std::string name;
  at::Tensor values;
};

/// One rank's share. The views hold their values until the engine's next call that is not const.
struct EngineState {
  StateSummary summary;
  int rank = 0;
  /// Ordered by parameter, kind and first element. At every stage, each element of the weights and
  /// moments is in the pieces of exactly one rank.
  std::vector<Piece> pieces;
  /// This rank's own, of any dtype, shape and strides.
  std::vector<NamedTensor> buffers;
  /// This rank's random generators, as bytes on the host.
  std::vector<NamedTensor> generators;
};

/// What a rank must fill, in place. The ranges need not be those of any saved piece.
struct RestoreTargets {
  /// This engine's, whose order may differ from the saved one.
  std::vector<ParameterInfo> parameters;
  /// Ordered as in EngineState. Ranks may ask for the same elements.
  std::vector<Piece> pieces;
  std::vector<NamedTensor> buffers;
  /// World size, stage and gas are as saved: take the buffers and generators that the rank of this
  /// number saved. Otherwise take rank 0's buffers, and no generators.
  bool same_ranks = false;
  /// Fill gradient pieces from those of the rank of this number. Otherwise with the sum of all
  /// ranks' pieces.
  bool own_gradients = false;
  /// Multiplies gradients before they are rounded to the target's dtype. It is 1 unless the world
  /// size or the loss scale has changed, and keeps the weight of each saved micro-batch.
  double gradient_factor = 1;
};

}  // namespace derail
