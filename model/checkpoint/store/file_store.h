#pragma once

#include <string>
#include <utility>
#include <vector>

#include "model/checkpoint/store/store.h"

namespace derail {

/// The protocols for POSIX and NFS, where each change of visibility is one rename. Reading is in
/// file_store.cc, committing in file_commit.cc and removing in file_removal.cc.
class FileStore final : public CheckpointStore {
 public:
  FileStore(RetryingStorage& handle, std::string model_dir)
      : handle_(handle), model_dir_(std::move(model_dir)) {}

  Listing list() override;
  Inspection inspect(RetryingStorage& handle, const Candidate& candidate) const override;
  Candidate look_up(const std::string& name, Step step) override { return {name, step}; }
  std::optional<ManifestHead> read_head(RetryingStorage& handle,
                                        const Candidate& candidate) const override;

  History history() override;
  void begin(const SaveId& save) override;
  std::string staging_folder(const SaveId& save) const override;
  void commit(const Manifest& manifest, const BeforeReplacing& before_replacing) override;

  void make_durable(const Listing& listing, const std::vector<CheckpointInfo>& kept) override;
  void retire(const Listing& listing, const Removal& removal, std::vector<Step>& retired) override;
  void erase() override;

 private:
  std::string path_of(Step step) const;
  std::string path_of(const Leftover& leftover) const;
  /// The save that a step's manifest names now.
  std::optional<SaveId> committed_save(Step step);
  /// Closes a bin, so that nothing more is moved into it, or fences a save, so that it cannot
  /// commit. Returns its new path, or nothing if it is gone.
  std::optional<std::string> close(const Leftover& leftover);

  void check_files(const Manifest& manifest);
  bool rename_to_commit(const SaveId& save, const std::string& from, const std::string& to);
  void outrank_rivals(const SaveId& save, const std::vector<Leftover>& leftovers);
  void set_aside(Step step);
  bool replace_or_clear(const SaveId& save);

  void retire_leftovers(const std::vector<Leftover>& leftovers);
  void retire_folders_beside(const SaveId& fenced);
  void retire_expired(const Removal& removal, std::vector<Step>& retired);

  RetryingStorage& handle_;
  std::string model_dir_;
  /// Whether history() found anything of an earlier save.
  bool has_history_ = false;
  /// Folders in checkpoints that stay. They go first: only the leftovers lead a pass to them.
  std::vector<std::string> folders_to_erase_;
  std::vector<std::string> directories_to_sync_;
  std::vector<std::string> leftovers_to_erase_;
};

}  // namespace derail
