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

#include "model/zero/state_summary.h"

namespace derail {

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
