#pragma once

// Changes to names on a file system, done so that NFS's ambiguous replies do no harm.

#include <optional>
#include <string>
#include <vector>

#include "model/checkpoint/store/retrying_storage.h"

namespace derail {

/// Nothing if there is no such entry.
std::optional<EntryKind> kind_of(RetryingStorage& handle, const std::string& path);

/// Empty if the directory does not exist.
std::vector<Entry> list_if_there(RetryingStorage& handle, const std::string& directory);

/// Lists the directories that lead to `path`. An NFS client caches lookups, failed ones too, and a
/// listing renews them.
void refresh_lookups(RetryingStorage& handle, const std::string& path);

/// Unlike a file's, a directory's fsync can be tried again: it has no dirty pages to drop.
void sync_directory(RetryingStorage& handle, const std::string& directory);

/// Returns false if the directory is gone.
bool sync_if_there(RetryingStorage& handle, const std::string& directory);

/// A directory that is already there is no failure.
void make_directory(RetryingStorage& handle, const std::string& path);

/// Makes `path` and what leads to it, with every name on the way durable. Returns whether it was
/// missing.
bool make_durable_directories(RetryingStorage& handle, const std::string& path);

/// Renames to a name that nothing else could take. Returns false if `from`, or the directory of
/// `to`, is gone.
bool move_if_there(RetryingStorage& handle, const std::string& from, const std::string& to);

/// Removes each directory with all that is in it, and follows no symlink. What is already gone is
/// no failure.
void remove_trees(RetryingStorage& handle, const std::vector<std::string>& directories);
/// The same for entries of any kind.
void remove_entries(RetryingStorage& handle, const std::string& directory,
                    const std::vector<Entry>& entries);

}  // namespace derail
