#include "model/checkpoint/tensor/export.h"

#include <c10/util/accumulate.h>
#include <fmt/format.h>

#include <algorithm>

#include "model/checkpoint/tensor/shard.h"
#include "model/checkpoint/tensor/summary.h"
#include "model/env/files.h"
#include "model/text/words.h"

namespace derail {
namespace {

struct Stretch {
  int rank = 0;
  std::uint64_t offset = 0;
  std::uint64_t size_bytes = 0;
};

/// A tensor of the export, and where its bytes come from.
struct Exported {
  StoredTensor tensor;
  std::vector<Stretch> stretches;
};

Exported assemble(const CheckpointReader& reader, const StateSummary& saved, std::size_t index,
                  std::vector<StoredPiece>& pieces) {
  const ParameterInfo& parameter = saved.parameters[index];
  require_cover(pieces, {.parameter = index, .count = c10::multiply_integers(parameter.shape)},
                /*times=*/1, reader, saved);
  const at::ScalarType dtype = pieces.empty() ? at::kFloat : pieces.front().dtype;
  Exported exported{{parameter.name, std::string(stored_dtype(dtype)), parameter.shape}};
  for (const StoredPiece& piece : pieces) {
    if (piece.dtype != dtype) {
      throw CheckpointDamaged(fmt::format("{}: \"{}\" has another dtype here than in other shards",
                                          reader.path_of(shard_file(piece.rank)),
                                          shortened(parameter.name)));
    }
    exported.stretches.push_back({piece.rank, piece.offset, piece.count * c10::elementSize(dtype)});
  }
  return exported;
}

std::vector<Exported> plan_export(CheckpointReader& reader, const StateSummary& saved) {
  std::vector<Exported> plan;
  std::vector<std::vector<StoredPiece>> weights(saved.parameters.size());
  for (int rank = 0; rank < saved.world_size; ++rank) {
    const ShardIndex shard = read_shard_index(reader, saved, rank);
    for (const StoredPiece& piece : shard.pieces) {
      if (piece.kind == StateKind::weights) weights[piece.parameter].push_back(piece);
    }
    if (rank != 0) continue;
    for (const auto& [name, stored] : shard.buffers) {
      plan.push_back({{name, stored.dtype, stored.shape}, {{0, stored.offset, stored.size_bytes}}});
    }
  }
  for (std::size_t i = 0; i < weights.size(); ++i) {
    plan.push_back(assemble(reader, saved, i, weights[i]));
  }
  std::ranges::stable_sort(plan, std::greater{}, [](const Exported& exported) {
    return c10::elementSize(scalar_type(exported.tensor.dtype));
  });
  return plan;
}

}  // namespace

SafetensorsHeader export_weights(CheckpointReader& reader, Writer& out) {
  const StateSummary saved = read_summary(reader);
  const std::vector<Exported> plan = plan_export(reader, saved);
  SafetensorsHeader header{.metadata = {{"format", "pt"}}};
  for (const Exported& exported : plan) header.tensors.push_back(exported.tensor);
  for (const ParameterInfo& parameter : saved.parameters) {
    for (const std::string& alias : parameter.aliases)
      header.metadata.emplace(alias, parameter.name);
  }
  write_all(out, lay_out_safetensors(header));
  std::string buffer;
  for (const Exported& exported : plan) {
    for (const auto& [rank, offset, size_bytes] : exported.stretches) {
      for (std::uint64_t done = 0; done < size_bytes; done += buffer.size()) {
        buffer.resize(std::min<std::uint64_t>(kStagingBytes, size_bytes - done));
        reader.read(shard_file(rank), offset + done, buffer);
        write_all(out, buffer);
      }
    }
  }
  return header;
}

}  // namespace derail
