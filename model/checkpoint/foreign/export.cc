#include "model/checkpoint/foreign/export.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "model/checkpoint/foreign/consolidate.h"
#include "model/checkpoint/foreign/overwrite.h"
#include "model/checkpoint/format/shard_index.h"
#include "model/checkpoint/format/summary.h"
#include "model/checkpoint/store/restore.h"
#include "model/env/files.h"
#include "model/env/hash.h"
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
  require_cover(pieces, {.parameter = index, .count = parameter.elements()},
                /*times=*/1, reader, saved);
  const std::string dtype = pieces.empty() ? "F32" : pieces.front().dtype;
  Exported exported{{parameter.name, dtype, parameter.shape}};
  for (const StoredPiece& piece : pieces) {
    if (piece.dtype != dtype) {
      throw CheckpointDamaged(fmt::format("{}: \"{}\" has another dtype here than in other shards",
                                          reader.path_of(shard_file(piece.rank)),
                                          shortened(parameter.name)));
    }
    exported.stretches.push_back(
        {piece.rank, piece.offset, static_cast<std::uint64_t>(piece.count * element_bytes(dtype))});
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
    return element_bytes(exported.tensor.dtype);
  });
  return plan;
}

const Item& choose_item(const Inventory& inventory, std::optional<Step> step) {
  const Item* chosen = nullptr;
  const Item* damaged = nullptr;
  std::vector<Step> steps;
  for (const Item& item : inventory.items) {
    // Another tool's weights can be exported whatever became of its other files.
    const bool is_usable = item.is_complete() ||
                           (item.layout != Origin::derail && item.condition == Condition::damaged);
    if (is_usable) steps.push_back(item.info.step);
    if (!item.is_well_named() || (step && item.info.step != *step)) continue;
    // Another tool's unfinished save may be in progress, and is not yet the latest.
    if (!step && item.condition == Condition::incomplete) continue;
    if (!is_usable) damaged = &item;
    if (is_usable && (chosen == nullptr || item.info.sequence >= chosen->info.sequence)) {
      chosen = &item;
    }
  }
  // Without a readable manifest, only its step says how recent it is.
  if (damaged != nullptr &&
      (chosen == nullptr ||
       (damaged->info.sequence > 0 ? damaged->info.sequence > chosen->info.sequence
                                   : damaged->info.step > chosen->info.step))) {
    if (damaged->condition == Condition::newer_format) throw UsageError(damaged->problem);
    throw CheckpointDamaged(damaged->problem);
  }
  if (chosen != nullptr) return *chosen;
  if (steps.empty()) throw UsageError(inventory.directory + ": it has no complete checkpoint");
  throw UsageError(fmt::format("{}: it has no checkpoint of step {}, only of {}",
                               inventory.directory, *step,
                               shortened(fmt::to_string(fmt::join(steps, ", ")), 200)));
}

void replace_file(Storage& storage, const std::string& path, std::uint64_t unique_id,
                  const std::function<void(Writer&)>& write) {
  FileSystem* system = storage.file_system();
  const auto existing = system != nullptr ? system->stat(path) : std::nullopt;
  if (existing && (existing->kind == EntryKind::directory || existing->kind == EntryKind::other)) {
    throw UsageError(path + ": it is there already, and is not a file");
  }
  if (system != nullptr && !system->stat(parent_path(path))) {
    throw UsageError(fmt::format("{}: there is no directory {}", path, parent_path(path)));
  }
  const std::string first =
      system != nullptr ? fmt::format("{}.{}.tmp", path, to_hex(unique_id)) : path;
  const auto writer = storage.create(first);
  try {
    write(*writer);
    writer->sync();
    writer->close();
    if (system != nullptr) system->rename(first, path);
  } catch (const Error&) {
    try {
      if (system != nullptr) system->remove_file(first);
    } catch (const StorageError&) {
      // The first error is the one to report.
    }
    throw;
  }
  if (system != nullptr) system->sync(parent_path(path));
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

Export export_checkpoint(const Env& env, const std::string& directory, std::optional<Step> step,
                         Storage& destination, const std::string& path) {
  const Inventory inventory = take_inventory(env, directory);
  const Item& item = choose_item(inventory, step);
  if (const auto own = file_at_risk(*env.open_storage(), inventory, destination, path)) {
    throw UsageError(fmt::format("{}: {}a file of the checkpoints in {}. Export to another name.",
                                 path, *own == path ? "it is " : fmt::format("it is {}, ", *own),
                                 inventory.directory));
  }
  Export result{item.info.path, item.info.step};
  replace_file(destination, path, env.tasks.unique_id(), [&](Writer& out) {
    result.header = item.layout == Origin::derail
                        ? export_weights(*open_again(RetryingStorage(env), item.info), out)
                        : consolidate_weights(*env.open_storage(), item, out);
  });
  return result;
}

}  // namespace derail
