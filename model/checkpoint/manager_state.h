#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include "model/checkpoint/manager.h"
#include "model/checkpoint/parts.h"
#include "model/checkpoint/prune/step_locks.h"
#include "model/checkpoint/store/retrying_storage.h"

namespace derail {

/// What the saves, restores, pins and worker of one manager share. Thread-safe.
struct ManagerState {
  ManagerState(const Env& outside, ManagerOptions given_options, ManagerParts given_parts)
      : options(std::move(given_options)),
        parts(std::move(given_parts)),
        env{outside.peers, outside.tasks, outside.log, parts.storage_handles(outside.open_storage)},
        rank(env.peers.rank()),
        world_size(env.peers.world_size()),
        writer(env.tasks.unique_id()),
        locks(env.tasks),
        passes(env.tasks) {}

  /// With a new handle, since no two tasks may share one.
  RetryingStorage open_handle() const { return RetryingStorage(env, options.retry); }
  void request_pass() {
    if (has_pruner) passes.request();
  }

  const ManagerOptions options;
  const ManagerParts parts;
  const Env env;
  const int rank;
  const int world_size;
  const bool has_pruner = parts.runs_pruner(rank);
  /// Only rank 0's goes into names.
  const std::uint64_t writer;
  StepLocks locks;
  PassQueue passes;
};

}  // namespace derail
