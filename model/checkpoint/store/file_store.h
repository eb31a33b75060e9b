#pragma once

#include <exception>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "model/checkpoint/store/store.h"

namespace derail {

/// The protocols for POSIX and NFS, where each change of visibility is one rename from a name that
/// only one save ever has. Reading is in file_store.cc, committing in file_commit.cc and removing
/// in file_removal.cc.
class FileStore final : public CheckpointStore {
 public:
  FileStore(RetryingStorage& handle, std::string model_dir)
      : CheckpointStore(std::move(model_dir)), handle_(handle) {}

  Listing list() override;
  void look_into(RetryingStorage& handle, Candidate& candidate) const override;
  Candidate look_up(const std::string& name, Step step) override;
  Inspection inspect(RetryingStorage& handle, const Candidate& candidate) const override;

  void begin(const SaveId& save, bool is_first) override;
  std::string staging_folder(const SaveId& save) const override;
  void commit(const Manifest& manifest) override;

  void make_durable() override;
  void retire(const Listing& listing, const Removal& removal, std::vector<Step>& retired) override;
  void erase() override;

 private:
  struct Sweepings {
    std::vector<Leftover> erasable;
    /// Whether a save of the step still has its manifest.
    bool has_checkpoint = false;
  };

  std::string path_of(Step step) const;
  std::string path_of(const Leftover& leftover) const;
  /// Empty if there is no such directory.
  StepNames names_in(RetryingStorage& handle, Step step) const;

  void check_files(const Manifest& manifest);
  bool rename_to_commit(const SaveId& save, const std::string& from, const std::string& to);
  bool set_aside_if_foreign(Step step);
  bool commit_beside_others(const SaveId& save);

  bool try_step(Step step, const std::function<void()>& work);
  bool fence(const Leftover& staging);
  bool take_manifest(const SaveId& save);
  void move_to_trash(const Leftover& mark);
  Sweepings sweep(RetryingStorage& handle, const std::vector<Leftover>& dead) const;

  RetryingStorage& handle_;
  /// The fenced and the retired saves of each step.
  std::map<Step, std::vector<Leftover>> dead_;
  std::vector<Leftover> to_erase_;
  /// The steps at which something failed, which must not keep the others from being deleted.
  std::map<Step, std::exception_ptr> stuck_;
};

}  // namespace derail
