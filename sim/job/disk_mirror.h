#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "sim/choices.h"
#include "sim/job/run_files.h"
#include "sim/process/real_file.h"
#include "sim/storage/posix_model.h"

namespace derail::sim::job {

/// Repeats the changes to a run's layer in the posix model, which knows what is durable. Paths are
/// absolute, as a job would write them. All of it throws Error.
class DiskMirror {
 public:
  explicit DiskMirror(const RunFiles& files) : files_(files) {}

  /// Before a call. What is new on the way to `path` is a copy of the user's, and so durable.
  void copied(const std::string& path);
  /// A call has made, changed or removed `path`.
  void changed(const std::string& path);
  /// `from` is empty for what came from elsewhere. That counts as synced, since no fsync is seen
  /// there. `to` is empty for what has left.
  void renamed(const std::string& from, const std::string& to);
  void synced(const std::string& path);
  void synced_all();

  /// Puts into the layer what a power loss leaves. Returns what that lacks, in words.
  std::string lose_power(Choices& choices);

 private:
  Resolved resolve(const std::string& path) const { return model_.visible().resolve(path, false); }
  std::string real(const std::string& path) const { return files_.layer().real(path); }
  /// Nothing if it is absent. One that is `synced` has all its entries.
  std::optional<InodeId> inode_for(const std::string& path, bool synced);
  void add_copies(InodeId folder, const std::string& path);
  void follow_bytes(InodeId file, const std::string& path);
  /// Writes through a mapping make no call.
  void follow_all_bytes();
  void rewrite_layer();

  const RunFiles& files_;
  PosixModel model_;
  /// For hard links.
  std::map<Identity, InodeId> inodes_;
  std::map<InodeId, std::int64_t> modified_ns_;
};

}  // namespace derail::sim::job
