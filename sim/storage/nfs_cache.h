#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "sim/scheduler.h"
#include "sim/storage/tree.h"

namespace derail::sim {

/// What one NFS client remembers, and goes on believing while other clients change the server:
/// which names a directory has and has not, and the attributes of files.
class NfsCache {
 public:
  NfsCache(const Scheduler& scheduler, Duration lifetime)
      : scheduler_(scheduler), lifetime_(lifetime) {}

  /// Tree::find, as this client believes it.
  std::optional<InodeId> lookup(const Tree& server, InodeId directory, std::string_view name);
  /// The same, where `current` is what the server has by that name.
  std::optional<InodeId> lookup(InodeId directory, std::string_view name,
                                std::optional<InodeId> current);
  /// `current` unless older attributes are still believed.
  FileStatus status(InodeId inode, const FileStatus& current);
  bool has_status(InodeId inode) const;
  Duration lifetime() const { return lifetime_; }

  /// The client has changed this file or directory, or has been told that it is stale.
  void refresh(InodeId inode) { entries_.erase(inode); }
  /// The same when the client has opened, listed or synced it.
  void revalidate(const Tree& server, InodeId inode);
  void clear() { entries_.clear(); }

 private:
  struct Cached {
    Duration expires{};
    std::optional<FileStatus> status;
    std::map<std::string, std::optional<InodeId>, std::less<>> names;
  };

  Cached& entry(InodeId inode);

  const Scheduler& scheduler_;
  Duration lifetime_;
  std::map<InodeId, Cached> entries_;
};

}  // namespace derail::sim
