#include "model/checkpoint/foreign/overwrite.h"

#include <algorithm>
#include <vector>

#include "model/checkpoint/foreign/links.h"
#include "model/env/files.h"

namespace derail {
namespace {

/// Of the file at `path`, and of each that it leads to if it is a symlink.
std::vector<FileId> ids_along(Storage& storage, std::string path) {
  std::vector<FileId> ids;
  FileSystem* system = storage.file_system();
  while (system != nullptr && std::ssize(ids) <= kMaxLinksFollowed) {
    const std::optional<FileStatus> status = system->stat(path);
    if (!status || !status->id) break;
    ids.push_back(*status->id);
    if (status->kind != EntryKind::symlink) break;
    const std::string target = system->read_link(path);
    path = target.starts_with('/') ? target : join_path(parent_path(path), target);
  }
  return ids;
}

std::vector<std::string> paths_in(Storage& storage, const Inventory& inventory) {
  std::vector<std::string> paths{join_path(inventory.directory, kEvalFileName)};
  for (const Pointer& pointer : inventory.pointers) {
    paths.push_back(join_path(inventory.directory, pointer.file));
  }
  for (const Item& item : inventory.items) {
    const Folder folder = item.is_well_named() ? files_of(storage, item) : item.folder;
    for (const auto& [name, file] : folder.files) paths.push_back(folder.path_of(name));
  }
  return paths;
}

}  // namespace

std::optional<std::string> file_at_risk(Storage& source, const Inventory& inventory,
                                        Storage& destination, const std::string& path) {
  if (destination.file_system() != nullptr && !destination.stat(path)) return std::nullopt;
  const std::vector<FileId> written = ids_along(destination, path);
  for (const std::string& own : paths_in(source, inventory)) {
    if (own == path) return own;
    if (written.empty()) continue;
    const std::vector<FileId> needed = ids_along(source, own);
    if (std::ranges::find_first_of(needed, written) != needed.end()) return own;
  }
  return std::nullopt;
}

}  // namespace derail
