#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "sim/storage/connection.h"
#include "sim/storage/nfs_cache.h"
#include "sim/storage/posix_model.h"

namespace derail::sim {

class OpenListing;

/// A file that a process on an NFS client holds open.
struct OpenFile {
  int client = 0;
  InodeId inode = kRootInode;
  std::string path;
  /// Written, but not yet sent to the server.
  std::string unsent;
  /// Where the next bytes go; nothing for a file opened to append.
  std::optional<std::uint64_t> offset;
};

/// An .nfsXXXX name, which stands in for a file that was removed while its client had it open.
struct SillyName {
  int client = 0;
  Place place;
  std::string path;
  /// A process outside the simulation still holds it.
  bool held_elsewhere = false;
};

/// The state of a simulated file system, which all its handles share.
struct Volume {
  PosixModel model;
  std::map<InodeId, std::int64_t> modified_ns;
  std::set<InodeId> rotted;
  /// How many unsynced changes were left when those that cannot matter were last dropped.
  std::size_t unsynced_after_tidying = 0;
  /// Counts power losses. What was opened before one is dead.
  std::uint64_t boots = 0;
  /// Until the next, readers may see bytes that no fsync will ever make durable.
  std::optional<std::uint64_t> boot_that_dropped_writes;
  std::vector<OpenListing*> listings;

  bool is_nfs = false;
  std::map<int, NfsCache> caches;
  /// Inodes that have lost their name, for which the server answers ESTALE.
  std::set<InodeId> removed;
  std::list<OpenFile*> open_files;
  std::map<InodeId, SillyName> silly_names;
};

std::unique_ptr<FileSystem> open_volume(std::shared_ptr<Volume> volume, Connection connection);

}  // namespace derail::sim
