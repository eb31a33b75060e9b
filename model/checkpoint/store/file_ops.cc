#include "model/checkpoint/store/file_ops.h"

#include <algorithm>

#include "model/env/files.h"
#include "model/env/probe.h"

namespace derail {
namespace {

constexpr std::size_t kTreesPerHelper = 8;

FileSystem& files_of(Access& access) { return *access.storage().file_system(); }

/// Goes on after a failure, so that one stuck file does not keep the others, and throws at the end.
void try_to_remove(Access& access, const std::string& path, EntryKind kind) {
  FileSystem& files = files_of(access);
  try {
    if (kind != EntryKind::directory) {
      files.remove_file(path);
      return;
    }
    std::vector<Entry> entries = files.list(path);
    if (std::ranges::count(entries, EntryKind::directory, &Entry::kind) > 0) {
      access.share_out(entries.size(), kTreesPerHelper, [&](Access& own, std::size_t index) {
        try_to_remove(own, join_path(path, entries[index].name), entries[index].kind);
      });
    } else {
      // Unlinks in one directory queue on its lock, so helpers would gain nothing.
      std::vector<std::string> names;
      names.reserve(entries.size());
      for (Entry& entry : entries) names.push_back(std::move(entry.name));
      files.remove_files(path, names);
    }
    files.remove_directory(path);
  } catch (const StorageError& error) {
    if (error.code() != StorageCode::not_found) throw;
  }
}

void remove_tree(Access& access, const std::string& directory) {
  for (Backoff pauses = access.backoff();;) {
    try {
      try_to_remove(access, directory, EntryKind::directory);
      return;
    } catch (const StorageError& error) {
      // An NFS client keeps a file that is still open, as .nfsXXXX, until it is closed.
      const bool may_pass = error.transient() || error.code() == StorageCode::not_empty;
      if (!may_pass || !pauses.pause()) throw;
    }
  }
}

}  // namespace

std::vector<Entry> list_if_there(Access& access, const std::string& directory) {
  std::vector<Entry> entries;
  access.succeeds_unless(StorageCode::not_found,
                         [&] { entries = access.storage().list(directory); });
  return entries;
}

void refresh_lookups(Access& access, const std::string& path) {
  const std::string parent = parent_path(path);
  if (parent == path) return;
  try {
    access.retry([&] { access.storage().list(parent); });
  } catch (const StorageError& error) {
    if (error.code() != StorageCode::not_found) return;
    refresh_lookups(access, parent);
    list_if_there(access, parent);
  }
}

void sync_directory(Access& access, const std::string& directory) {
  access.retry([&] { files_of(access).sync(directory); });
}

void make_directory(Access& access, const std::string& path) {
  access.succeeds_unless(StorageCode::already_exists,
                         [&] { files_of(access).make_directory(path); });
}

void make_durable_directories(Access& access, const std::string& path) {
  const std::string parent = parent_path(path);
  if (parent == path) return;
  // Also those that exist: whoever made one may have died before it was durable.
  make_durable_directories(access, parent);
  if (!access.retry([&] { return access.storage().stat(path); })) make_directory(access, path);
  access.succeeds_unless(StorageCode::denied, [&] { files_of(access).sync(parent); });
}

bool move_if_there(Access& access, const std::string& from, const std::string& to) {
  for (Backoff pauses = access.backoff();;) {
    try {
      files_of(access).rename(from, to);
      return true;
    } catch (const StorageError& error) {
      if (access.retry([&] { return access.storage().stat(to); })) {
        probe<"storage: a rename failed but happened">();
        return true;
      }
      if (error.code() == StorageCode::not_found) return false;
      if (!error.transient() || !pauses.pause()) throw;
    }
  }
}

void remove_trees(Access& access, const std::vector<std::string>& directories) {
  access.share_out(directories.size(), kTreesPerHelper,
                   [&](Access& own, std::size_t index) { remove_tree(own, directories[index]); });
}

}  // namespace derail
