#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "sim/choices.h"
#include "sim/job/directory.h"
#include "sim/process/real_file.h"
#include "sim/storage/posix_model.h"

namespace derail::sim::job {

/// Repeats the changes to a job's directory in the posix model, which knows what is durable.
/// Paths are from the directory. All of it throws Error.
class DiskMirror {
 public:
  /// What is there now counts as durable.
  explicit DiskMirror(const JobDirectory& directory);

  /// A call has made, changed or removed `path`.
  void changed(const std::string& path);
  /// `from` is empty for what came from elsewhere. That counts as synced, since no fsync is seen
  /// there. `to` is empty for what has left.
  void renamed(const std::string& from, const std::string& to);
  void synced(const std::string& path);
  void synced_all() { model_.sync_all(); }

  /// Puts into the directory what a power loss leaves. Returns what that lacks, in words.
  std::string lose_power(Choices& choices);

 private:
  Resolved resolve(const std::string& path) const { return model_.visible().resolve(path, false); }
  void add(const Place& place, const std::string& path, bool synced);
  void add_entries(InodeId folder, const std::string& path, bool synced);
  void follow_bytes(InodeId file, const std::string& path);
  void rewrite_directory();

  const JobDirectory& directory_;
  PosixModel model_;
  /// For hard links.
  std::map<Identity, InodeId> inodes_;
  std::map<InodeId, std::int64_t> modified_ns_;
};

}  // namespace derail::sim::job
