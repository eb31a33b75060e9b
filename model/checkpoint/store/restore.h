#pragma once

#include <memory>
#include <optional>
#include <string>

#include "model/checkpoint/manager_state.h"
#include "model/checkpoint/store/store.h"

namespace derail {

/// CheckpointManager::restore.
std::optional<CheckpointInfo> restore_checkpoint(const std::shared_ptr<ManagerState>& manager,
                                                 const CheckpointManager::ReadFiles& read,
                                                 const RestoreOptions& options);

/// The pin, and what storage showed once it held.
struct Pinned {
  /// Null unless the checkpoint is complete.
  std::unique_ptr<Pin> pin;
  Inspection inspection;
};

Pinned pin_step(const std::shared_ptr<ManagerState>& manager, RetryingStorage& handle, Step step);

/// The directory `path`, taken as a checkpoint whatever its name.
Inspection inspect_path(RetryingStorage& handle, const std::string& path);

/// Throws as open_checkpoint does, unless it is complete.
void require_complete(const Inspection& inspection, const std::string& path);

/// A reader of the checkpoint at `found.path`, or the errors of require_complete.
/// One that has lost its manifest since it was found is gone, and not damaged.
std::unique_ptr<CheckpointReader> open_again(RetryingStorage handle, const CheckpointInfo& found);

}  // namespace derail
