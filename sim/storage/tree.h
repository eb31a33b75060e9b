#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "model/env/storage.h"
#include "sim/storage/contents.h"

namespace derail::sim {

/// Never reused, so it also names a file that has lost its last name, or never had one.
using InodeId = std::uint32_t;
inline constexpr InodeId kRootInode = 0;

struct Inode {
  EntryKind kind = EntryKind::file;
  /// Permission bits, for callers that rebuild a tree. The model enforces none.
  std::uint32_t mode = 0;
  /// Of a file.
  Contents contents;
  /// Of a symlink.
  std::string target;
  /// Of a directory.
  std::map<std::string, InodeId, std::less<>> entries;
  InodeId parent = kRootInode;
};

/// A name in a directory.
struct Place {
  InodeId directory = kRootInode;
  std::string name;

  bool operator==(const Place&) const = default;
};

/// Where a path leads.
struct Resolved {
  /// Why it leads nowhere: not_found or wrong_kind for a directory on the way, io for a loop of
  /// symlinks.
  std::optional<StorageCode> error;
  /// The last part. Its name is empty if the path ends in the root, "." or "..".
  Place place;
  /// What is there now, if anything.
  std::optional<InodeId> inode;
};

/// One state of a file system. Copies share their inodes until they change them.
class Tree {
 public:
  using Lookup = std::function<std::optional<InodeId>(InodeId directory, std::string_view name)>;

  /// Holds an empty root.
  Tree();

  const Inode& inode(InodeId id) const { return *slot(id); }
  /// Every id is below it.
  InodeId size() const { return size_; }
  std::optional<InodeId> find(InodeId directory, std::string_view name) const;
  /// Absolute paths, and absolute symlinks, start at the root; others at `start`. `lookup`, if
  /// set, stands in for find().
  Resolved resolve(std::string_view path, bool follow_last, InodeId start = kRootInode,
                   const Lookup& lookup = {}) const;
  /// Visits every path under the root, in order, parents first. Paths have no leading '/'.
  void walk(const std::function<void(const std::string& path, InodeId)>& visit) const;

  /// Whether neither tree has changed this inode since one was copied from the other.
  bool shares(const Tree& other, InodeId id) const { return slot(id) == other.slot(id); }

  InodeId add(Inode inode);
  Inode& edit(InodeId id);

 private:
  /// Shared like the inodes, so that a copy costs little however many there have ever been.
  static constexpr InodeId kPageSize = 64;
  using Page = std::array<std::shared_ptr<Inode>, kPageSize>;

  const std::shared_ptr<Inode>& slot(InodeId id) const {
    return (*pages_[id / kPageSize])[id % kPageSize];
  }
  std::shared_ptr<Inode>& own_slot(InodeId id);

  std::vector<std::shared_ptr<Page>> pages_;
  InodeId size_ = 0;
};

}  // namespace derail::sim
