#include "model/checkpoint/foreign/folder.h"

#include <fmt/format.h>

#include "model/checkpoint/store/file_ops.h"
#include "model/env/files.h"
#include "model/env/hash.h"

namespace derail {
namespace {

constexpr int kMaxDepth = 64;
constexpr std::uint64_t kMaxPythonJsonBytes = 64 << 20;

/// For calls that race with another program's deletions.
template <typename Call>
void unless_gone(const Call& call) {
  try {
    call();
  } catch (const StorageError& error) {
    if (error.code() != StorageCode::not_found) throw;
  }
}

void list_below(Storage& storage, const std::string& relative, int depth, Folder& folder) {
  if (depth > kMaxDepth) {
    throw Error(fmt::format("{}: it is more than {} directories deep", folder.path, kMaxDepth));
  }
  std::vector<Entry> entries;
  unless_gone([&] { entries = storage.list(folder.path_of(relative)); });
  for (const Entry& entry : entries) {
    const std::string name = join_path(relative, entry.name);
    if (entry.kind == EntryKind::directory) {
      folder.directories.push_back(name);
      list_below(storage, name, depth + 1, folder);
    } else if (const auto status = storage.stat(folder.path_of(name))) {
      folder.files[name] = status->size_bytes;
    }
  }
}

void remove_objects(ObjectStore& store, std::span<const std::string> keys) {
  while (!keys.empty()) {
    const auto batch = keys.first(std::min(keys.size(), ObjectStore::kMaxKeysPerDelete));
    const auto failures = store.remove_keys(batch);
    if (!failures.empty()) throw StorageError(failures[0].code, "delete", failures[0].key);
    keys = keys.subspan(batch.size());
  }
}

std::string with_numbers_nulled(std::string_view text) {
  std::string result;
  result.reserve(text.size());
  for (bool quoted = false; !text.empty();) {
    std::size_t taken = quoted && text[0] == '\\' ? 2 : 1;
    std::string_view replacement = text.substr(0, taken);
    quoted ^= text[0] == '"';
    for (const std::string_view word : {"NaN", "Infinity", "-Infinity"}) {
      if (quoted || !text.starts_with(word)) continue;
      replacement = "null";
      taken = word.size();
    }
    result += replacement;
    text.remove_prefix(std::min(taken, text.size()));
  }
  return result;
}

}  // namespace

std::string Folder::path_of(const std::string& name) const {
  return name.empty() ? path : join_path(path, name);
}

std::uint64_t Folder::size_bytes() const {
  std::uint64_t total = 0;
  for (const auto& [name, size] : files) total += size;
  return total;
}

Folder list_folder(Storage& storage, const std::string& path) {
  Folder folder{path};
  if (ObjectStore* store = storage.object_store()) {
    const std::string prefix = join_path(path, "");
    for (const ObjectInfo& object : store->list_keys(prefix)) {
      folder.files[object.key.substr(prefix.size())] = object.size_bytes;
    }
  } else {
    list_below(storage, "", 0, folder);
  }
  return folder;
}

void sync_folder(Storage& storage, const Folder& folder) {
  FileSystem* system = storage.file_system();
  if (system == nullptr) return;
  for (const auto& [name, size] : folder.files) {
    const auto status = system->stat(folder.path_of(name));
    if (!status || status->kind == EntryKind::file) system->sync(folder.path_of(name));
  }
  for (const std::string& name : folder.directories) system->sync(folder.path_of(name));
  system->sync(folder.path);
}

std::string hide_folder(Storage& storage, const Folder& folder,
                        const std::vector<std::string>& marks, std::uint64_t unique_id) {
  if (ObjectStore* store = storage.object_store()) {
    std::vector<std::string> keys;
    for (const std::string& name : marks) keys.push_back(folder.path_of(name));
    remove_objects(*store, keys);
    return folder.path;
  }
  const std::string hidden =
      join_path(parent_path(folder.path), std::string(kRemovingPrefix) + to_hex(unique_id));
  // NFS may also report a rename that happened as not_found.
  unless_gone([&] { storage.file_system()->rename(folder.path, hidden); });
  return hidden;
}

void remove_folders(const Env& env, const std::vector<std::string>& paths) {
  RetryingStorage handle(env, {}, "removal helper");
  ObjectStore* store = handle.storage().object_store();
  if (store == nullptr) return remove_trees(handle, paths);
  std::vector<std::string> keys;
  for (const std::string& path : paths) {
    for (const ObjectInfo& object : store->list_keys(join_path(path, "")))
      keys.push_back(object.key);
  }
  handle.retry([&] { remove_objects(*store, keys); });
}

Json read_python_json(Storage& storage, const std::string& path) {
  return parse_json(with_numbers_nulled(read_file(storage, path, kMaxPythonJsonBytes)), path);
}

}  // namespace derail
