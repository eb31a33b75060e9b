#pragma once

#include <memory>
#include <string>

#include "sim/storage/volume.h"

namespace derail::sim {

/// A volume as one handle sees it: on NFS through its machine's caches, otherwise as it is.
class Mount {
 public:
  Mount(std::shared_ptr<Volume> volume, Connection connection)
      : volume_(std::move(volume)), connection_(connection) {}

  Volume& volume() const { return *volume_; }
  PosixModel& model() const { return volume_->model; }
  const Inode& inode(InodeId id) const {
    connection_.touch(Shared::contents, id, Access::read);
    return model().visible().inode(id);
  }
  EntryKind kind_of(InodeId id) const { return model().visible().inode(id).kind; }
  /// Whether it has lost its name.
  bool is_removed(InodeId id) const;
  void mark_removed(InodeId id);
  Connection& connection() { return connection_; }
  bool over_nfs() const { return volume_->is_nfs && connection_.simulated(); }

  /// Begins a call that EIO and `effects` can strike; over NFS, ESTALE and `nfs_effects` too.
  Request begin(std::string_view name, std::string_view path, EffectSet effects = {},
                EffectSet nfs_effects = {});
  /// Past any cache.
  Resolved resolve_on_server(const std::string& path, bool follow_last) const;
  /// Over NFS, cached names may lead to what has since been renamed or replaced.
  Resolved resolve(const std::string& path, bool follow_last);
  /// For a change, where the server itself looks up the last part. Fails `request` if the
  /// directory cannot be reached.
  Resolved resolve_for_change(const Request& request, const std::string& path, bool follow_last);
  /// The same, with the directory of `earlier`, which another may have replaced since.
  Resolved resolve_as_earlier(const Request& request, const std::string& path, Resolved earlier);
  std::optional<FileStatus> status(const std::string& path);
  /// Drops what this machine has cached of `id`, once it has sent the server its unsent writes.
  void revalidate(InodeId id);
  void mark_modified(InodeId id);
  void rot(InodeId file, std::string_view path);

  void add_open_file(OpenFile& file);
  /// Also removes the .nfsXXXX name that only `file` kept alive.
  void remove_open_file(OpenFile& file);
  void send(OpenFile& file);
  /// Whether this machine's unlink of `file` has to leave an .nfsXXXX name.
  bool holds_open(InodeId file) const;
  void rename_to_silly(const Place& place, const std::string& path, bool held_elsewhere);

 private:
  NfsCache& cache();
  std::optional<InodeId> cached_lookup(InodeId directory, std::string_view name);
  void look_up_last_part(Resolved& found);

  std::shared_ptr<Volume> volume_;
  Connection connection_;
};

}  // namespace derail::sim
