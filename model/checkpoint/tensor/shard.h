#pragma once

// rank-NNNNN.safetensors: the tensors of one rank.

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "model/checkpoint/checkpoint.h"
#include "model/checkpoint/format/safetensors.h"
#include "model/zero/state.h"

namespace derail {

/// The most that is staged at once on the way to or from a device, or between dtypes.
inline constexpr std::int64_t kStagingBytes = 16 << 20;

std::string shard_file(int rank);
std::string_view name_of(StateKind kind);

/// Uninitialised host memory. For a CUDA `partner` it is pinned, which a copy needs for full speed.
at::Tensor host_tensor(at::IntArrayRef shape, at::ScalarType dtype, const at::Tensor& partner);

void write_shard(CheckpointWriter& writer, const EngineState& state);

/// Where a Piece lies in its file.
struct StoredPiece {
  /// An index into the saved parameters.
  std::size_t parameter = 0;
  StateKind kind = StateKind::weights;
  std::int64_t first = 0;
  std::int64_t count = 0;
  at::ScalarType dtype = at::kFloat;
  int rank = 0;
  std::uint64_t offset = 0;

  std::int64_t end() const { return first + count; }
  /// The part of it from element `from` up to `to`. Its count is not above 0 if there is none.
  StoredPiece clipped(std::int64_t from, std::int64_t to) const;
};

struct ShardIndex {
  int rank = 0;
  /// Each lies inside its parameter.
  std::vector<StoredPiece> pieces;
  std::map<std::string, StoredTensor> buffers;
  std::map<std::string, StoredTensor> generators;
  /// ParameterInfo::used of each parameter, on this rank.
  std::vector<bool> used;
};

/// Reads the header alone. Throws CheckpointDamaged if it does not agree with `saved`.
ShardIndex read_shard_index(CheckpointReader& reader, const StateSummary& saved, int rank);

/// Sorts `pieces`. Throws CheckpointDamaged unless they hold each element of `wanted` exactly
/// `times` times. They must lie inside it.
void require_cover(std::vector<StoredPiece>& pieces, const StoredPiece& wanted, int times,
                   const CheckpointReader& reader, const StateSummary& saved);

/// The safetensors name of a dtype, and the reverse. Both throw UsageError if there is none.
std::string_view stored_dtype(at::ScalarType dtype);
at::ScalarType scalar_type(std::string_view stored_dtype);

}  // namespace derail
