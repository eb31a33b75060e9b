#include "model/checkpoint/store/file_ops.h"

#include <algorithm>

#include "model/env/files.h"
#include "model/env/probe.h"

namespace derail {
namespace {

constexpr std::size_t kTreesPerHelper = 8;

FileSystem& files_of(RetryingStorage& handle) { return *handle.storage().file_system(); }

/// Goes on after a failure, so that one stuck file does not keep the others, and throws at the end.
void try_to_remove(RetryingStorage& handle, const std::string& path, EntryKind kind) {
  FileSystem& files = files_of(handle);
  try {
    if (kind != EntryKind::directory) {
      files.remove_file(path);
      return;
    }
    std::vector<Entry> entries = files.list(path);
    if (std::ranges::count(entries, EntryKind::directory, &Entry::kind) > 0) {
      handle.share_out(
          entries.size(), kTreesPerHelper, [&](RetryingStorage& own, std::size_t index) {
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

void remove_tree(RetryingStorage& handle, const std::string& path, EntryKind kind) {
  for (Backoff pauses = handle.backoff();;) {
    try {
      try_to_remove(handle, path, kind);
      return;
    } catch (const StorageError& error) {
      // An NFS client keeps a file that is still open, as .nfsXXXX, until it is closed.
      const bool may_pass = error.transient() || error.code() == StorageCode::not_empty;
      if (!may_pass || !pauses.pause()) throw;
    }
  }
}

}  // namespace

std::optional<EntryKind> kind_of(RetryingStorage& handle, const std::string& path) {
  const auto status = handle.retry([&] { return handle.storage().stat(path); });
  return status ? std::optional(status->kind) : std::nullopt;
}

std::vector<Entry> list_if_there(RetryingStorage& handle, const std::string& directory) {
  std::vector<Entry> entries;
  handle.succeeds_unless(StorageCode::not_found,
                         [&] { entries = handle.storage().list(directory); });
  return entries;
}

void refresh_lookups(RetryingStorage& handle, const std::string& path) {
  const std::string parent = parent_path(path);
  if (parent == path) return;
  try {
    handle.retry([&] { handle.storage().list(parent); });
  } catch (const StorageError& error) {
    if (error.code() != StorageCode::not_found) return;
    refresh_lookups(handle, parent);
    list_if_there(handle, parent);
  }
}

void sync_directory(RetryingStorage& handle, const std::string& directory) {
  handle.retry([&] { files_of(handle).sync(directory); });
}

bool sync_if_there(RetryingStorage& handle, const std::string& directory) {
  return handle.succeeds_unless(StorageCode::not_found, [&] { sync_directory(handle, directory); });
}

void make_directory(RetryingStorage& handle, const std::string& path) {
  handle.succeeds_unless(StorageCode::already_exists,
                         [&] { files_of(handle).make_directory(path); });
}

bool make_durable_directories(RetryingStorage& handle, const std::string& path) {
  const std::string parent = parent_path(path);
  if (parent == path) return false;
  // Also those that exist: whoever made one may have died before it was durable.
  const bool made_parent = make_durable_directories(handle, parent);
  const bool is_missing = !kind_of(handle, path);
  if (is_missing) make_directory(handle, path);
  try {
    sync_directory(handle, parent);
  } catch (const StorageError& error) {
    // An ancestor may be closed to us, or lie on a file system with no fsync, such as autofs.
    const bool is_beyond_us = error.code() == StorageCode::denied ||
                              (error.code() == StorageCode::unsupported && !made_parent);
    if (!is_beyond_us) throw;
  }
  return is_missing;
}

bool move_if_there(RetryingStorage& handle, const std::string& from, const std::string& to) {
  for (Backoff pauses = handle.backoff();;) {
    try {
      files_of(handle).rename(from, to);
      return true;
    } catch (const StorageError& error) {
      if (kind_of(handle, to)) {
        probe<"storage: a rename failed but happened">();
        return true;
      }
      if (error.code() == StorageCode::not_found) return false;
      if (!error.transient() || !pauses.pause()) throw;
    }
  }
}

void remove_trees(RetryingStorage& handle, const std::vector<std::string>& directories) {
  handle.share_out(directories.size(), kTreesPerHelper,
                   [&](RetryingStorage& own, std::size_t index) {
                     remove_tree(own, directories[index], EntryKind::directory);
                   });
}

void remove_entries(RetryingStorage& handle, const std::string& directory,
                    const std::vector<Entry>& entries) {
  handle.share_out(entries.size(), kTreesPerHelper, [&](RetryingStorage& own, std::size_t index) {
    remove_tree(own, join_path(directory, entries[index].name), entries[index].kind);
  });
}

}  // namespace derail
