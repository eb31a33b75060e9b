#include "model/checkpoint/foreign/folder.h"

#include <fmt/format.h>
#include <fnmatch.h>

#include <algorithm>

#include "model/env/files.h"
#include "model/text/words.h"

namespace derail {
namespace {

constexpr std::uint64_t kMaxPointerBytes = 4096;

FolderFile folder_file(const FileStatus& status) {
  return {status.size_bytes, status.modified_ns, status.etag, status.kind == EntryKind::symlink};
}

void list_below(FileSystem& storage, const std::string& relative, int depth, Folder& folder) {
  if (depth > kMaxFolderDepth) {
    throw Error(
        fmt::format("{}: it is more than {} directories deep", folder.path, kMaxFolderDepth));
  }
  std::vector<Entry> entries;
  try {
    entries = storage.list(folder.path_of(relative));
  } catch (const StorageError& error) {
    if (error.code() != StorageCode::not_found) throw;
  }
  std::vector<std::string> files;
  for (Entry& entry : entries) {
    if (entry.kind != EntryKind::directory) {
      files.push_back(std::move(entry.name));
      continue;
    }
    const std::string name = join_path(relative, entry.name);
    folder.directories.push_back(name);
    list_below(storage, name, depth + 1, folder);
  }
  if (files.empty()) return;
  const auto statuses = storage.stat_each(folder.path_of(relative), files);
  for (std::size_t index = 0; index < files.size(); ++index) {
    if (const auto& status = statuses[index]) {
      folder.files[join_path(relative, files[index])] = folder_file(*status);
    }
  }
}

}  // namespace

std::string Folder::path_of(const std::string& name) const {
  return name.empty() ? path : join_path(path, name);
}

bool Folder::has_below(const std::string& prefix) const {
  const auto next = files.lower_bound(prefix);
  return next != files.end() && next->first.starts_with(prefix);
}

std::optional<std::string> Folder::find(std::string_view patterns) const {
  for (const auto& [name, file] : files) {
    if (matches_any(patterns, name)) return name;
  }
  return std::nullopt;
}

std::uint64_t Folder::size_bytes() const {
  std::uint64_t total = 0;
  for (const auto& [name, file] : files) total += file.size_bytes;
  return total;
}

bool matches_any(std::string_view patterns, const std::string& name) {
  while (!patterns.empty()) {
    const std::string pattern(patterns.substr(0, patterns.find(' ')));
    if (::fnmatch(pattern.c_str(), name.c_str(), 0) == 0) return true;
    patterns.remove_prefix(std::min(pattern.size() + 1, patterns.size()));
  }
  return false;
}

Folder list_folder(Storage& storage, const std::string& path) {
  Folder folder{path};
  if (ObjectStore* store = storage.object_store()) {
    const std::string prefix = join_path(path, "");
    for (const ObjectInfo& object : store->list_keys(prefix)) {
      // Some clients mark a directory with a key that ends in its '/'.
      const std::string name = object.key.substr(prefix.size());
      if (name.empty() || name.ends_with('/')) continue;
      folder.files[name] = {.size_bytes = object.size_bytes, .etag = object.etag};
    }
  } else {
    list_below(*storage.file_system(), "", 0, folder);
  }
  return folder;
}

Folder list_single_file(Storage& storage, const std::string& path) {
  Folder folder{path};
  if (const auto status = storage.stat(path)) {
    folder.files[""] = folder_file(*status);
  }
  return folder;
}

bool is_unchanged(Storage& storage, const Folder& folder) {
  const Folder now = folder.is_single_file() ? list_single_file(storage, folder.path)
                                             : list_folder(storage, folder.path);
  return std::ranges::all_of(folder.files, [&](const auto& file) {
    const auto found = now.files.find(file.first);
    return found != now.files.end() && found->second == file.second;
  });
}

std::string read_pointer_file(Storage& storage, const std::string& path) {
  std::string bytes(kMaxPointerBytes, '\0');
  bytes.resize(read_fully(*storage.open(path), 0, bytes));
  std::string_view tag = without_byte_order_mark(bytes);
  tag.remove_prefix(std::min(tag.find_first_not_of(" \t\r\n"), tag.size()));
  return std::string(tag.substr(0, tag.find_last_not_of(" \t\r\n/") + 1));
}

}  // namespace derail
