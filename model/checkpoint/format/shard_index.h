#pragma once

// What the header of rank-NNNNN.safetensors, the tensors of one rank, says about them.

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "model/checkpoint/checkpoint.h"
#include "model/checkpoint/format/safetensors.h"
#include "model/zero/state_summary.h"

namespace derail {

inline constexpr std::string_view kBufferPrefix = "buffer/";
inline constexpr std::string_view kGeneratorPrefix = "generator/";

/// The most that is staged at once on the way to or from a device, or between dtypes.
inline constexpr std::int64_t kStagingBytes = 16 << 20;

std::string shard_file(int rank);
std::string_view name_of(StateKind kind);

/// The size of one element of a safetensors dtype, or 0 if a shard cannot hold that dtype.
std::int64_t element_bytes(std::string_view dtype);

/// Where a Piece lies in its file.
struct StoredPiece {
  /// An index into the saved parameters.
  std::size_t parameter = 0;
  StateKind kind = StateKind::weights;
  std::int64_t first = 0;
  std::int64_t count = 0;
  /// As safetensors spells it.
  std::string dtype = "F32";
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

}  // namespace derail
