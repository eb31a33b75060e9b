#pragma once

#include <atomic>
#include <cstdint>
#include <exception>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "model/checkpoint/manager_state.h"
#include "model/checkpoint/store/store.h"

namespace derail {

/// One rank's part in one save: agree on a name, write, hand rank 0 a receipt, hear how the commit
/// went.
class Save {
 public:
  /// Collective. `last_sequence` is the latest that this manager has used, and is advanced.
  Save(ManagerState& manager, Step step, std::int64_t& last_sequence);
  Save(const Save&) = delete;
  /// Gives a save in the background a little longer to commit, and uses no collective.
  ~Save();

  void write(const CheckpointManager::WriteFiles& write_files, const DataloaderState& dataloader);
  /// Does the same on a task, and commits there if every rank's receipt turns up on storage.
  void write_in_background(CheckpointManager::WriteFiles write_files, DataloaderState dataloader);
  /// Collective.
  CheckpointInfo finish();
  /// Instead of finish. Returns why the save is not known to have gone well, if it is not.
  std::string abandon();

 private:
  std::string begin(std::int64_t& last_sequence);
  std::string commit(const std::vector<std::string>& receipts);
  void commit_once(const std::vector<std::string>& messages);
  EvalMark mark_eval_log(bool saved_before);
  void leave_receipt();
  void await_receipts();
  std::string receipt_path(int rank) const;
  void stop_background(Duration grace);
  void release_step() noexcept;

  ManagerState& manager_;
  RetryingStorage handle_;
  std::unique_ptr<CheckpointStore> store_;
  SaveId id_;
  std::string action_;
  Step highest_step_before_ = -1;
  bool holds_step_ = false;

  /// Both as attempt() packs them. Only rank 0 has an outcome.
  std::string receipt_;
  std::optional<std::string> outcome_;

  std::atomic<Duration> give_up_at_ = Duration::max();
  std::exception_ptr background_failure_;
  std::unique_ptr<Task> background_;
};

}  // namespace derail
