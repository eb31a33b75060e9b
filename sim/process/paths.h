#pragma once

// Absolute paths with no ".", ".." or doubled slash.

#include <optional>
#include <string>
#include <string_view>

namespace derail::sim {

/// Also true for the folder itself.
inline bool lies_in(std::string_view path, std::string_view folder) {
  if (folder.empty() || !path.starts_with(folder)) return false;
  return folder == "/" || path.size() == folder.size() || path[folder.size()] == '/';
}

/// "." for the folder itself, and nothing for a path outside it.
inline std::optional<std::string> path_within(std::string_view path, std::string_view folder) {
  if (!lies_in(path, folder)) return std::nullopt;
  if (path.size() == folder.size()) return ".";
  return std::string(path.substr(folder == "/" ? 1 : folder.size() + 1));
}

/// Such a path for any other, with the symlinks of as much of it as exists resolved.
std::string canonical_path(const std::string& path);

}  // namespace derail::sim
