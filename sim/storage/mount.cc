#include "sim/storage/mount.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <utility>

#include "model/env/files.h"
#include "sim/storage/open_listing.h"

namespace derail::sim {
namespace {

using std::chrono::seconds;

/// No caching, then the Linux client's default acregmin, acdirmin and acdirmax.
constexpr std::array<std::int64_t, 4> kCacheSeconds{0, 3, 30, 60};
constexpr std::uint64_t kMaxHeldElsewhereSeconds = 20;

bool is_open(const Volume& volume, int client, InodeId inode) {
  return std::ranges::any_of(volume.open_files, [&](const OpenFile* file) {
    return file->client == client && file->inode == inode;
  });
}

void release_silly_name(Volume& volume, const ObservedDisk& disk, InodeId inode) {
  const auto found = volume.silly_names.find(inode);
  if (found == volume.silly_names.end()) return;
  if (found->second.held_elsewhere || is_open(volume, found->second.client, inode)) return;
  const SillyName name = std::move(found->second);
  volume.silly_names.erase(found);
  if (volume.model.visible().find(name.place.directory, name.place.name) != inode) return;
  disk.scheduler().touch(Shared::contents, name.place.directory, Access::write);
  disk.scheduler().touch(Shared::liveness, inode, Access::write);
  volume.model.unlink(name.place);
  OpenListing::note_change(volume, name.place.directory);
  volume.removed.insert(inode);
  if (const auto cache = volume.caches.find(name.client); cache != volume.caches.end()) {
    cache->second.refresh(name.place.directory);
  }
  disk.announce(Change{ChangeKind::remove, name.path});
}

}  // namespace

NfsCache& Mount::cache() {
  const int client = connection_.client();
  connection_.touch(Shared::machine, client, Access::write);
  auto found = volume_->caches.find(client);
  if (found == volume_->caches.end()) {
    const Duration lifetime = seconds(connection_.pick(Question::nfs_cache_seconds, kCacheSeconds));
    found = volume_->caches.try_emplace(client, connection_.disk().scheduler(), lifetime).first;
  }
  return found->second;
}

Request Mount::begin(std::string_view name, std::string_view path, EffectSet effects,
                     EffectSet nfs_effects) {
  if (over_nfs()) effects = effects | nfs_effects | EffectSet{Effect::estale};
  return {connection_, name, path, effects | EffectSet{Effect::eio}};
}

bool Mount::is_removed(InodeId id) const {
  connection_.touch(Shared::liveness, id, Access::read);
  return volume_->removed.contains(id);
}

void Mount::mark_removed(InodeId id) {
  connection_.touch(Shared::liveness, id, Access::write);
  volume_->removed.insert(id);
}

std::optional<InodeId> Mount::cached_lookup(InodeId directory, std::string_view name) {
  connection_.touch_name(directory, name, Access::read);
  return cache().lookup(model().visible(), directory, name);
}

Resolved Mount::resolve_on_server(const std::string& path, bool follow_last) const {
  const Tree& server = model().visible();
  if (!connection_.is_directed()) return server.resolve(path, follow_last);
  return server.resolve(path, follow_last, kRootInode,
                        [&](InodeId directory, std::string_view name) {
                          connection_.touch_name(directory, name, Access::read);
                          return server.find(directory, name);
                        });
}

Resolved Mount::resolve(const std::string& path, bool follow_last) {
  if (!over_nfs()) return resolve_on_server(path, follow_last);
  return model().visible().resolve(
      path, follow_last, kRootInode, [&](InodeId directory, std::string_view name) {
        const std::optional<InodeId> believed = cached_lookup(directory, name);
        if (!believed || !is_removed(*believed)) return believed;
        // The server answers ESTALE, and the kernel looks the name up again by itself.
        cache().refresh(directory);
        return cached_lookup(directory, name);
      });
}

void Mount::look_up_last_part(Resolved& found) {
  if (found.place.name.empty()) return;
  connection_.touch_name(found.place.directory, found.place.name, Access::write);
  if (over_nfs()) cache().refresh(found.place.directory);
  found.inode = model().visible().find(found.place.directory, found.place.name);
}

Resolved Mount::resolve_for_change(const Request& request, const std::string& path,
                                   bool follow_last) {
  Resolved found = resolve(path, follow_last);
  if (found.error) request.fail(*found.error);
  look_up_last_part(found);
  return found;
}

Resolved Mount::resolve_as_earlier(const Request& request, const std::string& path,
                                   Resolved earlier) {
  if (earlier.error) request.fail(*earlier.error);
  if (is_removed(earlier.place.directory)) {
    if (!over_nfs()) request.fail(StorageCode::not_found);
    return resolve_for_change(request, path, false);  // As after any ESTALE.
  }
  look_up_last_part(earlier);
  return earlier;
}

std::optional<FileStatus> Mount::status(const std::string& path) {
  std::optional<InodeId> id;
  if (over_nfs()) {
    // With names and attributes both cached the server is not asked, so a removed file lives on.
    const auto lookup = [&](InodeId directory, std::string_view name) {
      return cached_lookup(directory, name);
    };
    id = model().visible().resolve(path, false, kRootInode, lookup).inode;
  }
  if (!id || !cache().has_status(*id)) id = resolve(path, false).inode;
  if (!id) return std::nullopt;
  if (over_nfs() && holds_open(*id)) revalidate(*id);
  const Inode& found =
      kind_of(*id) == EntryKind::directory ? model().visible().inode(*id) : inode(*id);
  const auto modified = volume_->modified_ns.find(*id);
  const FileStatus current{found.kind, found.contents.size() + found.target.size(),
                           modified == volume_->modified_ns.end() ? 0 : modified->second};
  return over_nfs() ? cache().status(*id, current) : current;
}

void Mount::revalidate(InodeId id) {
  if (!over_nfs()) return;
  for (OpenFile* file : volume_->open_files) {
    if (file->client != connection_.client() || file->inode != id || file->unsent.empty()) continue;
    send(*file);
    connection_.announce(ChangeKind::write, file->path);
  }
  cache().revalidate(model().visible(), id);
}

void Mount::mark_modified(InodeId id) {
  const bool is_directory = kind_of(id) == EntryKind::directory;
  connection_.touch(Shared::contents, id, is_directory ? Access::add : Access::write);
  if (is_directory) OpenListing::note_change(*volume_, id);
  volume_->modified_ns[id] = connection_.clock_ns();
  if (over_nfs()) cache().refresh(id);
}

void Mount::rot(InodeId file, std::string_view path) {
  const std::uint64_t size = inode(file).contents.size();
  if (size == 0) return;
  const std::uint64_t bit = connection_.pick(Question::rot_bit, size * 8);
  model().flip_bit(file, bit / 8, static_cast<int>(bit % 8));
  volume_->rotted.insert(file);
  connection_.announce(ChangeKind::rot, path);
}

void Mount::add_open_file(OpenFile& file) {
  if (over_nfs()) volume_->open_files.push_back(&file);
}

void Mount::remove_open_file(OpenFile& file) {
  if (!over_nfs()) return;
  connection_.touch(Shared::machine, file.client, Access::write);
  volume_->open_files.remove(&file);
  release_silly_name(*volume_, connection_.disk(), file.inode);
}

void Mount::send(OpenFile& file) {
  if (file.unsent.empty()) return;
  const std::uint64_t offset = file.offset.value_or(inode(file.inode).contents.size());
  if (file.offset) *file.offset += file.unsent.size();
  model().write(file.inode, offset, Contents(std::exchange(file.unsent, {})));
  mark_modified(file.inode);
}

bool Mount::holds_open(InodeId file) const {
  if (!over_nfs()) return false;
  const auto silly = volume_->silly_names.find(file);
  return is_open(*volume_, connection_.client(), file) ||
         (silly != volume_->silly_names.end() && silly->second.client == connection_.client());
}

void Mount::rename_to_silly(const Place& place, const std::string& path, bool held_elsewhere) {
  const InodeId file = *model().visible().find(place.directory, place.name);
  const Place silly{place.directory, fmt::format(".nfs{:016x}", file)};
  model().rename(place, silly);
  volume_->silly_names[file] = {connection_.client(), silly,
                                join_path(parent_path(path), silly.name), held_elsewhere};
  if (!held_elsewhere) return;
  const seconds held(connection_.pick(Question::silly_name_seconds, kMaxHeldElsewhereSeconds + 1));
  ObservedDisk& disk = connection_.disk();
  disk.scheduler().after(held, [volume = volume_, &disk, file] {
    const auto found = volume->silly_names.find(file);
    if (found == volume->silly_names.end()) return;
    found->second.held_elsewhere = false;
    release_silly_name(*volume, disk, file);
  });
}

}  // namespace derail::sim
