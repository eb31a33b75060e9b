#pragma once

// An engine in a checkpoint; docs/tensor-format.md gives the files. Every rank makes these calls,
// and each fails on all ranks or on none. A rank holds its own share and a bounded buffer, whatever
// the size of the model.
//
//   if (const auto resumed = restore_engine(manager, engine)) loader.seek(resumed->dataloader);
//   ...
//   save_engine(manager, engine, engine.micro_steps(), loader.state());

#include <optional>
#include <string>
#include <vector>

#include "model/checkpoint/manager.h"
#include "model/zero/engine.h"

namespace derail {

/// Saves weights, buffers, optimizer state, loss scale, counters, generators and the open window.
/// It changes nothing in the engine.
CheckpointInfo save_engine(CheckpointManager& manager, const Engine& engine, Step step,
                           const DataloaderState& dataloader = {});

/// Waits for the last asynchronous save, copies this rank's share to host memory, and returns. The
/// manager's next collective call waits for the save, and throws its error.
void save_engine_async(CheckpointManager& manager, const Engine& engine, Step step,
                       DataloaderState dataloader = {});

struct Restored {
  CheckpointInfo checkpoint;
  DataloaderState dataloader;
};

/// Restores into any world size and stage. Nothing if model_dir has no checkpoint yet. After an
/// error the engine is as it was, or refuses every call until a restore succeeds.
std::optional<Restored> restore_engine(CheckpointManager& manager, Engine& engine,
                                       const RestoreOptions& options = {});

enum class Mismatch : std::uint8_t {
  refuse,
  /// What the checkpoint lacks, or has in another shape, keeps its values: a new head, say.
  skip,
};

/// Loads weights and buffers alone, to fine-tune from; all else starts afresh. Returns the names
/// that it skipped. It is an error if `options` lead to no checkpoint.
std::vector<std::string> load_weights(CheckpointManager& manager, Engine& engine,
                                      const RestoreOptions& options,
                                      Mismatch mismatch = Mismatch::refuse);

}  // namespace derail
