#include "sim/storage/tree.h"

#include <algorithm>
#include <utility>

namespace derail::sim {
namespace {

/// As on Linux.
constexpr int kMaxSymlinks = 40;

void walk_under(const Tree& tree, InodeId directory, const std::string& prefix,
                const std::function<void(const std::string&, InodeId)>& visit) {
  for (const auto& [name, id] : tree.inode(directory).entries) {
    const std::string path = prefix + name;
    visit(path, id);
    if (tree.inode(id).kind == EntryKind::directory) walk_under(tree, id, path + '/', visit);
  }
}

}  // namespace

Tree::Tree() { add({.kind = EntryKind::directory}); }

std::optional<InodeId> Tree::find(InodeId directory, std::string_view name) const {
  const auto& entries = inode(directory).entries;
  const auto found = entries.find(name);
  if (found == entries.end()) return std::nullopt;
  return found->second;
}

Resolved Tree::resolve(std::string_view path, bool follow_last, InodeId start,
                       const Lookup& lookup) const {
  if (path.empty()) return {.error = StorageCode::not_found};
  std::string expanded;
  InodeId at = path.front() == '/' ? kRootInode : start;
  for (int symlinks = 0;;) {
    path.remove_prefix(std::min(path.find_first_not_of('/'), path.size()));
    if (inode(at).kind != EntryKind::directory) return {.error = StorageCode::wrong_kind};
    if (path.empty()) return {.place = {at, {}}, .inode = at};
    const std::string_view name = path.substr(0, path.find('/'));
    path.remove_prefix(name.size());
    if (name == "." || name == "..") {
      if (name == "..") at = inode(at).parent;
      continue;
    }
    const bool last = path.find_first_not_of('/') == std::string_view::npos;
    const std::optional<InodeId> found = lookup ? lookup(at, name) : find(at, name);
    if (found && inode(*found).kind == EntryKind::symlink && (follow_last || !path.empty())) {
      if (++symlinks > kMaxSymlinks) return {.error = StorageCode::io};
      expanded = inode(*found).target + std::string(path);
      path = expanded;
      if (path.starts_with('/')) at = kRootInode;
    } else if (last) {
      if (found && !path.empty() && inode(*found).kind != EntryKind::directory) {
        return {.error = StorageCode::wrong_kind};
      }
      return {.place = {at, std::string(name)}, .inode = found};
    } else if (found) {
      at = *found;
    } else {
      return {.error = StorageCode::not_found};
    }
  }
}

void Tree::walk(const std::function<void(const std::string&, InodeId)>& visit) const {
  walk_under(*this, kRootInode, {}, visit);
}

std::shared_ptr<Inode>& Tree::own_slot(InodeId id) {
  std::shared_ptr<Page>& page = pages_[id / kPageSize];
  if (page.use_count() > 1) page = std::make_shared<Page>(*page);
  return (*page)[id % kPageSize];
}

InodeId Tree::add(Inode inode) {
  if (size_ % kPageSize == 0) pages_.push_back(std::make_shared<Page>());
  own_slot(size_) = std::make_shared<Inode>(std::move(inode));
  return size_++;
}

Inode& Tree::edit(InodeId id) {
  std::shared_ptr<Inode>& inode = own_slot(id);
  if (inode.use_count() > 1) inode = std::make_shared<Inode>(*inode);
  return *inode;
}

}  // namespace derail::sim
