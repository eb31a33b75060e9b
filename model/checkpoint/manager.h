#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "model/checkpoint/checkpoint.h"
#include "model/checkpoint/directory.h"
#include "model/checkpoint/eval_log.h"
#include "model/checkpoint/retention.h"
#include "model/env/env.h"

namespace derail {

struct ManagerParts;

struct ManagerOptions {
  /// A literal path. The first save creates it.
  std::string model_dir;
  RetentionPolicy retention;
  RetryPolicy retry;
  /// Each block of a file has its own checksum. From 1 byte to 64 MiB.
  std::uint64_t block_bytes = 1 << 20;
  /// Called, if set, by the prune worker before a pass's first storage call and after its last.
  std::function<void()> on_pass_begin;
  std::function<void(const PruneReport&)> on_pass_end;
};

/// What to restore. By default, the latest checkpoint in model_dir that is not damaged.
struct RestoreOptions {
  /// This step or an error, with no falling back.
  std::optional<Step> step;
  /// To fine-tune: a checkpoint's directory, or another model directory.
  std::string path;
  /// Where `path` is, if not on the manager's own storage.
  StorageFactory open_storage;
};

/// While it lives, its manager neither prunes the checkpoint nor saves over it. It may outlive the
/// manager, but not the Env.
class Pin {
 public:
  virtual ~Pin() = default;
  virtual const CheckpointInfo& checkpoint() const = 0;
};

/// Saves, finds, restores and prunes the checkpoints of one model directory; see
/// docs/checkpoints.md. Each rank has one.
///
/// Every rank makes the calls marked *collective*, in the same order and from one thread; they
/// fail on all ranks or on none. The other calls are local and thread-safe.
class CheckpointManager {
 public:
  /// Neither may use a collective, since it can throw on one rank alone.
  using WriteFiles = std::function<void(CheckpointWriter&)>;
  using ReadFiles = std::function<void(CheckpointReader&)>;

  /// Does no I/O. Throws UsageError for bad options.
  CheckpointManager(const Env& env, ManagerOptions options);
  CheckpointManager(const Env& env, ManagerOptions options, ManagerParts parts);
  /// Closes, with no collective, and logs what went wrong.
  ~CheckpointManager();

  /// Collective. When it returns, the checkpoint survives power loss and a prune is requested.
  CheckpointInfo save(Step step, const WriteFiles& write, const DataloaderState& dataloader = {});
  /// Collective. Calls `write`, which must own a snapshot of what it writes, on a task of its own,
  /// and commits in the background. The next collective call waits for it, and throws its error.
  void save_async(Step step, WriteFiles write, DataloaderState dataloader = {});
  /// Collective. The checkpoint of the asynchronous save in flight, if any, once it is durable.
  std::optional<CheckpointInfo> wait_for_save();

  /// Collective. Calls `read` on every rank, with the same checkpoint. If that throws
  /// CheckpointDamaged on any rank, all call it again with the next older one; so `read` should
  /// only stage what it reads, for use once this returns. Nothing if model_dir has no checkpoint;
  /// an error if it has only damaged ones, or if `options` name something that is not there.
  std::optional<CheckpointInfo> restore(const ReadFiles& read, const RestoreOptions& options = {});
  DataloaderState restore_dataloader_state(const CheckpointInfo& checkpoint) const;

  std::optional<CheckpointInfo> latest_checkpoint() const;
  /// The latest if no result is usable. Throws UsageError if no result has the metric.
  std::optional<CheckpointInfo> best_checkpoint() const;
  /// Null if the checkpoint is gone. For rank 0 only, where the pruning is.
  std::unique_ptr<Pin> pin(Step step);

  /// Adds a line to the eval file, durably, and requests a prune. Does nothing except on rank 0.
  void append_eval_result(Step step, const Metrics& metrics);

  /// Requests a pass. Does no I/O and waits for none. Does nothing except on rank 0, or once
  /// closed.
  void prune();
  /// Waits until no pass is running or pending, and returns the report of the latest, if any.
  std::optional<PruneReport> wait_for_prune();
  /// Drains, then runs a last pass if one was ever requested, and returns its report. May be called
  /// again. Collective only while an asynchronous save is in flight, whose error it throws last.
  std::optional<PruneReport> close();

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace derail
