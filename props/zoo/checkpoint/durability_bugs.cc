#include <memory>

#include "model/checkpoint/manager_state.h"
#include "model/checkpoint/prune/pass.h"
#include "model/env/at_exit.h"
#include "model/env/files.h"
#include "props/zoo/checkpoint/bugs.h"
#include "props/zoo/checkpoint/wrappers.h"

namespace derail::props {
namespace {

class DeletesUnderItsName final : public WrappedStore {
 public:
  using WrappedStore::WrappedStore;
  void retire(const Listing& listing, const Removal& removal, std::vector<Step>& retired) override {
    Removal leftovers = removal;
    leftovers.expired.clear();
    real_->retire(listing, leftovers, retired);
    for (const CheckpointInfo& checkpoint : removal.expired) {
      delete_in_place(checkpoint.path);
      retired.push_back(checkpoint.step);
    }
  }
};

std::vector<CheckpointInfo> with_remnants(const Survey& survey) {
  Survey trusting = survey;
  for (SurveyEntry& entry : trusting.entries) {
    if (entry.state == EntryState::damaged) entry.state = EntryState::complete;
  }
  return trusting.complete();
}

class RewritesAfterCommit final : public WrappedStore {
 public:
  using WrappedStore::WrappedStore;
  void commit(const Manifest& manifest) override {
    real_->commit(manifest);
    const std::string directory = join_path(model_dir_, checkpoint_name(manifest.info.step));
    const std::string path =
        join_path(join_path(directory, folder_name(id_of(manifest.info))), kDataloaderFileName);
    Storage& storage = handle_.storage();
    const std::string state = handle_.retry([&] { return read_file(storage, path, 1 << 20); });
    handle_.retry([&] { write_file(storage, path, state); });
  }
};

class NeverSyncedWriter final : public WrappedWriter {
 public:
  using WrappedWriter::WrappedWriter;
  void sync() override {}
};

class SyncsTooEarly final : public WrappedFileSystem {
 public:
  using WrappedFileSystem::WrappedFileSystem;
  std::unique_ptr<Writer> create(const std::string& path) override {
    std::unique_ptr<Writer> writer = real_.create(path);
    if (!base_name(path).starts_with("manifest")) return writer;
    writer->sync();
    return std::make_unique<NeverSyncedWriter>(std::move(writer));
  }
  void sync(const std::string& path) override {
    if (path.ends_with(kEvalFileName)) real_.sync(path);
  }
};

/// Replaces the old save's files one by one, each of them atomically, before it commits.
class SavesOverTheOld final : public WrappedStore {
 public:
  using WrappedStore::WrappedStore;
  void commit(const Manifest& manifest) override {
    const SaveId save = id_of(manifest.info);
    const auto old = inspect(handle_, look_up(checkpoint_name(save.step), save.step)).entry;
    if (old && old->state == EntryState::complete) {
      const std::string folder = join_path(old->info.path, folder_name(id_of(old->info)));
      for (const FileRecord& file : manifest.files) {
        handle_.retry([&] {
          replace(join_path(staging_folder(save), file.name), join_path(folder, file.name));
        });
      }
    }
    real_->commit(manifest);
  }

 private:
  void replace(const std::string& source, const std::string& target) {
    Storage& storage = handle_.storage();
    const std::string bytes = read_file(storage, source, kMaxManifestBytes);
    FileSystem* files = storage.file_system();
    write_file(storage, files != nullptr ? target + ".tmp" : target, bytes);
    if (files != nullptr) files->rename(target + ".tmp", target);
  }
};

/// Prunes before each save, down to N - 1, to make room.
void make_room_first(ManagerParts& parts) {
  const auto saving = std::make_shared<bool>(false);
  parts.run_save = [saving](ManagerState& manager, const auto& save) {
    const AtExit afterwards([&] { *saving = false; });
    *saving = true;
    manager.request_pass();
    save();
  };
  parts.counted = [saving](const Survey& survey) {
    std::vector<CheckpointInfo> checkpoints = survey.complete();
    if (*saving) checkpoints.push_back({.step = kMaxSequence, .sequence = kMaxSequence});
    return checkpoints;
  };
}

class SyncRetryingWriter final : public WrappedWriter {
 public:
  using WrappedWriter::WrappedWriter;
  void sync() override {
    try {
      real_->sync();
    } catch (const StorageError&) {
      real_->sync();
    }
  }
};

class RetriesFailedSync final : public WrappedFileSystem {
 public:
  using WrappedFileSystem::WrappedFileSystem;
  std::unique_ptr<Writer> create(const std::string& path) override {
    return std::make_unique<SyncRetryingWriter>(real_.create(path));
  }
};

}  // namespace

std::vector<Bug> durability_bugs() {
  return {
      {.name = "remnant-keeps-its-name",
       .summary = "A checkpoint is deleted under its own name, so a remnant can become the best.",
       .origin = "TorchEasyRec pull request 528",
       .invariant = "no-partial-checkpoint",
       .plant_in_manager =
           [](ManagerParts& parts) {
             wrap_store<DeletesUnderItsName>(parts);
             parts.offered = with_remnants;
           }},
      {.name = "finished-file-rewritten",
       .summary = "The dataloader state is written again, in place, after the commit.",
       .origin = "TorchEasyRec, after pull request 528; Lightning-AI/pytorch-lightning 19970",
       .invariant = "committed-never-changes",
       .plant_in_manager = wrap_store<RewritesAfterCommit>},
      {.name = "manifest-synced-before-written",
       .summary = "The manifest is fsynced before it is written, and no directory ever is.",
       .origin = "torch.distributed.checkpoint 2.13",
       .invariant = "no-partial-checkpoint",
       .plant_in_manager = wrap_file_system<SyncsTooEarly>},
      {.name = "overwrite-mixes-saves",
       .summary = "Saving over a checkpoint and dying between files loads old and new mixed.",
       .origin = "torch.distributed.checkpoint 2.13",
       .invariant = "committed-never-changes",
       .plant_in_manager =
           [](ManagerParts& parts) {
             wrap_store<SavesOverTheOld>(parts);
             parts.block_is_intact = [](std::string_view, std::uint64_t) { return true; };
           }},
      {.name = "old-deleted-before-new",
       .summary = "The old checkpoint is deleted to make room, before the new one is safe.",
       .origin = "Lightning-AI/pytorch-lightning 1150; verl-project/verl 4873",
       .invariant = "recent-are-kept",
       .plant_in_manager = make_room_first},
      {.name = "failed-fsync-retried",
       .summary = "A failed fsync is tried again, and its success is believed.",
       .origin = "Rebello et al., USENIX ATC 2020",
       .invariant = "no-partial-checkpoint",
       .plant_in_manager = wrap_file_system<RetriesFailedSync>},
  };
}

}  // namespace derail::props
