#pragma once

#include <deque>
#include <string>

#include "model/env/tasks.h"
#include "model/os/temporary_directory.h"
#include "sim/job/file_call.h"
#include "sim/job/file_history.h"
#include "sim/job/folders.h"
#include "sim/job/storage_kind.h"
#include "sim/process/file_view.h"

namespace derail::sim::job {

/// What a job's clock reads when a run starts: a day in 2033, so that all real files are older.
inline constexpr std::chrono::seconds kEpoch{2'000'000'000};

/// The private copy in which the jobs of one run work. Paths are absolute, as a job would write
/// them. All machines have the same layer, unless the storage is local. All of it throws Error.
class RunFiles {
 public:
  explicit RunFiles(const JobFolders& folders, StorageKind storage = StorageKind::shared);

  const JobFolders& folders() const { return folders_; }
  StorageKind storage() const { return storage_; }
  /// For the ranks' output and the like.
  std::string private_file(const std::string& name) const { return own_ / name; }
  /// All that a rank prints.
  std::string output_file(int job, int rank) const;

  /// Gives each machine of the next job an empty TMPDIR, and a /dev/shm as the real one has it.
  void begin_job(int machines = 1);
  const std::string& temporary(int machine = 0) const {
    return machines_[machine].temporary.path();
  }
  bool is_temporary(const std::string& path) const;
  FileView& view(int machine = 0) const { return *machines_[machine].view; }

  int disks() const { return static_cast<int>(layers_.size()); }
  int disk_of(int machine) const { return storage_ == StorageKind::local ? machine : 0; }
  /// It has all that lasts from one job to the next, but for caches.
  const Layer& layer(int machine = 0) const { return layers_[disk_of(machine)]; }
  std::string real(const WrittenFile& file) const { return layers_[file.disk].real(file.path); }
  FileHistory& history() { return history_; }
  const FileHistory& history() const { return history_; }

  /// As JobFolders::in_users_terms, and with no name that differs from run to run.
  std::string in_users_terms(std::string text) const;
  /// Real times would differ from run to run, and some libraries sort checkpoints by them.
  void set_modified(const std::string& path, Duration virtual_time, int machine = 0) const;
  /// The same for all that `change` has changed.
  void stamp(const FileCall& change, Duration virtual_time, int machine = 0) const;

 private:
  struct Machine {
    Machine(const std::string& temporary_parent, const std::string& own)
        : temporary("", temporary_parent), memory("shm", own) {}

    TemporaryDirectory temporary;
    TemporaryDirectory memory;
    Layer shared_memory{memory.path(), Layer::Users::this_object};
    mutable std::optional<FileView> view;
  };

  const JobFolders& folders_;
  TemporaryDirectory own_;
  StorageKind storage_;
  /// By disk.
  std::deque<Layer> layers_;
  Layer caches_{folders_.caches()};
  /// Those of the latest job.
  std::deque<Machine> machines_;
  FileHistory history_;
};

}  // namespace derail::sim::job
