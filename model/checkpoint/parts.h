#pragma once

// The units from which a manager is put together. Internal: it may change in any release.

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "model/checkpoint/eval_log.h"
#include "model/checkpoint/retention.h"
#include "model/env/collectives.h"
#include "model/env/storage.h"

namespace derail {

class RetryingStorage;
class CheckpointStore;
struct ManagerState;
struct PassContext;
struct PruneReport;
struct StepUse;
struct Survey;

struct ManagerParts {
  using Action = std::function<void()>;
  using Checkpoints = std::span<const CheckpointInfo>;

  /// Every part as the manager has it.
  ManagerParts();

  /// Where each task gets its storage handle, given the Env's factory.
  std::function<StorageFactory(StorageFactory)> storage_handles;
  /// The commit and removal protocols.
  std::function<std::unique_ptr<CheckpointStore>(RetryingStorage&, const std::string& model_dir)>
      open_store;

  /// The checkpoints that readers are offered, oldest first.
  std::function<std::vector<CheckpointInfo>(const Survey&)> offered;
  std::function<bool(std::string_view block, std::uint64_t checksum)> block_is_intact;

  /// The checkpoints that retention counts, oldest first.
  std::function<std::vector<CheckpointInfo>(const Survey&)> counted;
  /// Whether the eval file may be in the middle of a write.
  std::function<bool(const EvalLog&, Checkpoints)> eval_log_is_unsettled;
  /// Best first.
  std::function<std::vector<Score>(Checkpoints, const RetentionPolicy&, const EvalLog&)> ranking;
  /// Asked under the lock that pins and saves take, just before a step is removed.
  std::function<bool(const StepUse&)> step_is_free;

  std::function<bool(int rank)> runs_pruner;
  /// What the worker does for one request.
  std::function<PruneReport(ManagerState&, const PassContext&)> run_pass;

  /// Brings what each rank wrote to rank 0, which commits once this returns.
  std::function<std::vector<std::string>(Peers&, std::string receipt)> gather_receipts;
  /// Writes and commits, in save().
  std::function<void(ManagerState&, const Action& save)> run_save;
  /// What the destructor does before it stops the worker.
  std::function<void(const Action& close)> on_destruction;
};

}  // namespace derail
