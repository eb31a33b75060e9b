#pragma once

// Writes the tensors of one rank. format/shard_index.h says where they then lie.

#include <string_view>

#include "model/checkpoint/checkpoint.h"
#include "model/checkpoint/format/shard_index.h"
#include "model/zero/state.h"

namespace derail {

/// Uninitialised host memory. For a CUDA `partner` it is pinned, which a copy needs for full speed.
at::Tensor host_tensor(at::IntArrayRef shape, at::ScalarType dtype, const at::Tensor& partner);

void write_shard(CheckpointWriter& writer, const EngineState& state);

/// The safetensors name of a dtype, and the reverse. Both throw UsageError if there is none.
std::string_view stored_dtype(at::ScalarType dtype);
at::ScalarType scalar_type(std::string_view stored_dtype);

}  // namespace derail
