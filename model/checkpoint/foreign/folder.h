#pragma once

// A directory and all that is in it, on a file system or an object store.

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "model/env/env.h"
#include "model/text/json.h"

namespace derail {

/// How the name of a folder starts while it is being removed.
inline constexpr std::string_view kRemovingPrefix = ".derail-removing-";

struct Folder {
  std::string path;
  /// Sizes, by path from the folder. A symlink counts as a file, and is not followed.
  std::map<std::string, std::uint64_t> files;
  /// Each comes before what is in it.
  std::vector<std::string> directories;

  std::string path_of(const std::string& name) const;
  bool has_file(const std::string& name) const { return files.contains(name); }
  std::uint64_t size_bytes() const;
};

/// Leaves out whatever vanishes while it looks. Throws Error past 64 levels.
Folder list_folder(Storage& storage, const std::string& path);

/// Makes all of it durable, since the tool that wrote it may not have.
void sync_folder(Storage& storage, const Folder& folder);

/// Stops it looking like a checkpoint, and returns where it is now. A file system renames it, which
/// is durable once its parent is synced; an object store deletes `marks`, the files that make it
/// look complete. A folder that is gone already is no error.
std::string hide_folder(Storage& storage, const Folder& folder,
                        const std::vector<std::string>& marks, std::uint64_t unique_id);

/// Follows no symlink.
void remove_folders(const Env& env, const std::vector<std::string>& paths);

/// A file from Python's json module, whose NaN and Infinity become null. Throws Error past 64 MiB.
Json read_python_json(Storage& storage, const std::string& path);

}  // namespace derail
