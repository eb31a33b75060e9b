#pragma once

// A directory and all that is in it, on a file system or an object store.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "model/env/env.h"

namespace derail {

/// How the name of a folder starts while it is being removed.
inline constexpr std::string_view kRemovingPrefix = ".derail-removing-";
inline constexpr int kMaxFolderDepth = 64;

struct FolderFile {
  std::uint64_t size_bytes = 0;
  /// 0 in the listing of an object store.
  std::int64_t modified_ns = 0;
  /// On an object store, what tells it from a new save of the same size.
  std::string etag;
  bool is_link = false;

  bool operator==(const FolderFile&) const = default;
};

struct Folder {
  std::string path;
  /// By path from the folder. A symlink counts as a file, and is not followed. A checkpoint that is
  /// a single file has just that, under the empty name.
  std::map<std::string, FolderFile> files;
  /// Each comes before what is in it.
  std::vector<std::string> directories;

  std::string path_of(const std::string& name) const;
  bool is_single_file() const { return files.contains(""); }
  bool has_file(const std::string& name) const { return files.contains(name); }
  /// Whether the path of some file starts with `prefix`.
  bool has_below(const std::string& prefix) const;
  /// The first file that `patterns` match.
  std::optional<std::string> find(std::string_view patterns) const;
  std::uint64_t size_bytes() const;
};

/// Whether one of the shell patterns, which spaces separate, matches. `*` matches '/' too.
bool matches_any(std::string_view patterns, const std::string& name);

/// Leaves out whatever vanishes while it looks. Throws Error past kMaxFolderDepth.
Folder list_folder(Storage& storage, const std::string& path);

/// The file at `path`, as a folder. It is empty if there is none.
Folder list_single_file(Storage& storage, const std::string& path);

/// Whether each of its files is still there as it was listed.
bool is_unchanged(Storage& storage, const Folder& folder);

/// The text of a file that names a checkpoint, without the blanks around it.
std::string read_pointer_file(Storage& storage, const std::string& path);

}  // namespace derail
