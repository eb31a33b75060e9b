#include "model/checkpoint/tensor/engine_checkpoint.h"

#include <c10/core/GradMode.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <map>

#include "model/checkpoint/format/summary.h"
#include "model/checkpoint/tensor/reshard.h"
#include "model/checkpoint/tensor/shard.h"
#include "model/text/words.h"

namespace derail {
namespace {

CheckpointManager::WriteFiles writer_of(EngineState state) {
  return [state = std::move(state)](CheckpointWriter& writer) {
    write_shard(writer, state);
    if (state.rank == 0) writer.write_file(kSummaryFile, format_summary(state.summary));
  };
}

EngineState snapshot_of(EngineState state) {
  const auto replace_with_copy = [](at::Tensor& values) {
    values = host_tensor(values.sizes(), values.scalar_type(), values).copy_(values.detach());
  };
  for (Piece& piece : state.pieces) replace_with_copy(piece.values);
  for (NamedTensor& buffer : state.buffers) replace_with_copy(buffer.values);
  for (NamedTensor& generator : state.generators) replace_with_copy(generator.values);
  return state;
}

/// Decides what becomes of a parameter or buffer that the model and the checkpoint disagree on.
class Mismatches {
 public:
  Mismatches(Mismatch policy, std::string file) : policy_(policy), file_(std::move(file)) {}

  /// Whether the model's tensor can be loaded. `saved` is null if the checkpoint lacks it.
  bool fits(const std::string& name, at::IntArrayRef shape,
            const std::vector<std::int64_t>* saved) {
    if (saved != nullptr && shape == at::IntArrayRef(*saved)) return true;
    refuse(name, saved == nullptr
                     ? "is in this model but not in the checkpoint"
                     : fmt::format("has shape {} in the checkpoint, but {} in this model", *saved,
                                   shape.vec()));
    skipped_.push_back(name);
    return false;
  }
  void left_over(const std::string& name) const {
    refuse(name, "is in the checkpoint but not in this model");
  }
  std::vector<std::string> take_skipped() { return std::move(skipped_); }

 private:
  void refuse(const std::string& name, std::string_view cause) const {
    if (policy_ == Mismatch::skip) return;
    throw UsageError(fmt::format("{}: \"{}\" {}", file_, shortened(name, 200), cause));
  }

  Mismatch policy_;
  std::string file_;
  std::vector<std::string> skipped_;
};

std::vector<std::optional<std::size_t>> match_parameters(const StateSummary& saved,
                                                         const RestoreTargets& targets,
                                                         Mismatches& mismatches) {
  std::map<std::string_view, std::size_t> indices;
  for (std::size_t i = 0; i < saved.parameters.size(); ++i) {
    indices[saved.parameters[i].name] = i;
    for (const std::string& alias : saved.parameters[i].aliases) indices.emplace(alias, i);
  }
  std::vector<std::optional<std::size_t>> sources;
  std::vector<bool> taken(saved.parameters.size());
  for (const ParameterInfo& parameter : targets.parameters) {
    auto found = indices.find(parameter.name);
    for (const std::string& alias : parameter.aliases) {
      if (found == indices.end()) found = indices.find(alias);
    }
    const auto* shape = found == indices.end() ? nullptr : &saved.parameters[found->second].shape;
    auto& source = sources.emplace_back();
    if (!mismatches.fits(parameter.name, parameter.shape, shape)) continue;
    source = found->second;
    taken[*source] = true;
  }
  for (std::size_t i = 0; i < taken.size(); ++i) {
    if (!taken[i]) mismatches.left_over(saved.parameters[i].name);
  }
  return sources;
}

at::Tensor read_whole(CheckpointReader& reader, int rank, const StoredTensor& stored) {
  at::Tensor values = host_tensor(stored.shape, scalar_type(stored.dtype), at::Tensor());
  reader.read(shard_file(rank), stored.offset,
              {static_cast<char*>(values.data_ptr()), values.nbytes()});
  return values;
}

void fill_buffers(CheckpointReader& reader, ShardIndex shard, const RestoreTargets& targets,
                  Mismatches& mismatches) {
  for (const auto& [name, values] : targets.buffers) {
    const auto stored = shard.buffers.extract(name);
    if (mismatches.fits(name, values.sizes(), stored ? &stored.mapped().shape : nullptr)) {
      values.copy_(read_whole(reader, shard.rank, stored.mapped()));
    }
  }
  for (const auto& [name, stored] : shard.buffers) mismatches.left_over(name);
}

struct Filled {
  std::vector<NamedTensor> generators;
  std::vector<std::string> skipped;
};

Filled fill(CheckpointReader& reader, const StateSummary& saved, int rank,
            const RestoreTargets& targets, Mismatch policy) {
  const c10::NoGradGuard no_grad;
  Mismatches mismatches(policy, reader.path_of(kSummaryFile));
  const auto sources = match_parameters(saved, targets, mismatches);
  const ShardIndex shard = read_shard_index(reader, saved, targets.same_ranks ? rank : 0);
  fill_buffers(reader, shard, targets, mismatches);
  Filled filled{.skipped = mismatches.take_skipped()};
  if (targets.same_ranks) {
    for (const auto& [name, stored] : shard.generators) {
      filled.generators.push_back({name, read_whole(reader, rank, stored)});
    }
  }
  fill_pieces(reader, saved, rank, targets, sources);
  return filled;
}

void mark_used_by_any_rank(CheckpointReader& reader, StateSummary& saved) {
  if (saved.progress.window.held == 0) return;
  for (int rank = 0; rank < saved.world_size; ++rank) {
    const std::vector<bool> used = read_shard_index(reader, saved, rank).used;
    for (std::size_t i = 0; i < used.size(); ++i) saved.parameters[i].used |= used[i];
  }
}

RestoreTargets begin_restore(Engine& engine, const StateSummary& saved, const std::string& file) {
  try {
    return engine.begin_restore(saved);
  } catch (const UsageError& error) {
    throw UsageError(fmt::format("{}: {}", file, error.what()));
  }
}

}  // namespace

CheckpointInfo save_engine(CheckpointManager& manager, const Engine& engine, Step step,
                           const DataloaderState& dataloader) {
  return manager.save(step, writer_of(engine.state()), dataloader);
}

void save_engine_async(CheckpointManager& manager, const Engine& engine, Step step,
                       DataloaderState dataloader) {
  EngineState state = engine.state();
  // First, so that two snapshots are never held at once.
  manager.wait_for_save();
  manager.save_async(step, writer_of(snapshot_of(std::move(state))), std::move(dataloader));
}

std::optional<Restored> restore_engine(CheckpointManager& manager, Engine& engine,
                                       const RestoreOptions& options) {
  DataloaderState dataloader;
  Filled filled;
  const auto checkpoint = manager.restore(
      [&](CheckpointReader& reader) {
        StateSummary saved = read_summary(reader);
        mark_used_by_any_rank(reader, saved);
        dataloader = reader.dataloader_state();
        const RestoreTargets targets = begin_restore(engine, saved, reader.path_of(kSummaryFile));
        filled = fill(reader, saved, engine.rank(), targets, Mismatch::refuse);
      },
      options);
  if (!checkpoint) return std::nullopt;
  engine.finish_restore(filled.generators);
  return Restored{*checkpoint, std::move(dataloader)};
}

std::vector<std::string> load_weights(CheckpointManager& manager, Engine& engine,
                                      const RestoreOptions& options, Mismatch mismatch) {
  Filled filled;
  const auto checkpoint = manager.restore(
      [&](CheckpointReader& reader) {
        const StateSummary saved = read_summary(reader);
        filled = fill(reader, saved, engine.rank(), engine.begin_load_weights(), mismatch);
      },
      options);
  if (!checkpoint) throw UsageError("there is no checkpoint to load weights from");
  engine.finish_restore({});
  return std::move(filled.skipped);
}

}  // namespace derail
