#include "sim/storage/posix_model.h"

#include <algorithm>
#include <ranges>
#include <set>
#include <stdexcept>
#include <string_view>
#include <utility>

namespace derail::sim {
namespace {

bool has_from(const Operation& operation) {
  return operation.changes_names() && operation.kind != OperationKind::link;
}

bool has_to(const Operation& operation) {
  return operation.changes_names() && operation.kind != OperationKind::unlink;
}

void set_name(Tree& tree, const Place& place, InodeId inode) {
  tree.edit(place.directory).entries[place.name] = inode;
  const Inode& named = tree.inode(inode);
  if (named.kind == EntryKind::directory && named.parent != place.directory) {
    tree.edit(inode).parent = place.directory;
  }
}

void apply_write(Contents& contents, const Operation& write, Fate fate) {
  const std::uint64_t length = write.data.size();
  const std::uint64_t reached =
      fate.kind == Fate::kept ? length : std::min(fate.kept_bytes, length);
  if (!write.dropped && reached == length) {
    contents.write(write.offset, write.data);
  } else if (!write.dropped) {
    contents.write(write.offset, write.data.slice(0, reached));
  }
  if (fate.kind != Fate::torn) contents.resize(std::max(contents.size(), write.offset + length));
}

void carry_out(Tree& tree, const Operation& operation, Fate fate = {}) {
  switch (operation.kind) {
    case OperationKind::link:
      set_name(tree, operation.to, operation.inode);
      return;
    case OperationKind::unlink:
      tree.edit(operation.from.directory).entries.erase(operation.from.name);
      return;
    case OperationKind::rename:
      tree.edit(operation.from.directory).entries.erase(operation.from.name);
      set_name(tree, operation.to, operation.inode);
      return;
    case OperationKind::exchange:
      set_name(tree, operation.from, *operation.other);
      set_name(tree, operation.to, operation.inode);
      return;
    case OperationKind::write:
      apply_write(tree.edit(operation.inode).contents, operation, fate);
      return;
    case OperationKind::truncate:
      tree.edit(operation.inode).contents.resize(operation.offset);
      return;
  }
}

InodeId inode_at(const Tree& tree, const Place& place) {
  const std::optional<InodeId> found = tree.find(place.directory, place.name);
  if (!found) throw std::logic_error("PosixModel: nothing is named " + place.name);
  return *found;
}

void flip(Contents& contents, std::uint64_t offset, int bit) {
  if (offset >= contents.size()) return;
  std::string byte = contents.slice(offset, 1).bytes();
  byte[0] = static_cast<char>(byte[0] ^ 1 << bit);
  contents.write(offset, Contents(std::move(byte)));
}

}  // namespace

InodeId PosixModel::make_inode(Inode inode) {
  durable_.add(inode);
  return visible_.add(std::move(inode));
}

void PosixModel::add(Operation operation) {
  carry_out(visible_, operation);
  unsynced_.push_back(std::move(operation));
}

void PosixModel::link(const Place& place, InodeId inode, Tag tag) {
  add({.kind = OperationKind::link, .tag = tag, .inode = inode, .to = place});
}

void PosixModel::link_durably(const Place& place, InodeId inode) {
  set_name(visible_, place, inode);
  set_name(durable_, place, inode);
}

void PosixModel::unlink(const Place& place, Tag tag) {
  add({.kind = OperationKind::unlink,
       .tag = tag,
       .inode = inode_at(visible_, place),
       .from = place});
}

void PosixModel::rename(const Place& from, const Place& to, Tag tag) {
  const InodeId moved = inode_at(visible_, from);
  const std::optional<InodeId> replaced = visible_.find(to.directory, to.name);
  if (replaced != moved) add({OperationKind::rename, tag, moved, from, to, replaced});
}

void PosixModel::exchange(const Place& first, const Place& second, Tag tag) {
  const InodeId one = inode_at(visible_, first);
  const InodeId other = inode_at(visible_, second);
  if (one != other) add({OperationKind::exchange, tag, one, first, second, other});
}

void PosixModel::write(InodeId file, std::uint64_t offset, Contents data, Tag tag) {
  if (data.size() == 0) return;
  add({.kind = OperationKind::write,
       .tag = tag,
       .inode = file,
       .offset = offset,
       .data = std::move(data)});
}

void PosixModel::truncate(InodeId file, std::uint64_t size, Tag tag) {
  if (size == visible_.inode(file).contents.size()) return;
  add({.kind = OperationKind::truncate, .tag = tag, .inode = file, .offset = size});
}

void PosixModel::sync(InodeId inode) {
  std::vector<bool> marked(unsynced_.size());
  for (std::size_t index = 0; index < unsynced_.size(); ++index) {
    const Operation& operation = unsynced_[index];
    marked[index] = (has_from(operation) && operation.from.directory == inode) ||
                    (has_to(operation) && operation.to.directory == inode) ||
                    (!operation.changes_names() && operation.inode == inode);
  }
  make_durable(std::move(marked));
}

void PosixModel::sync_all() { make_durable(std::vector<bool>(unsynced_.size(), true)); }

void PosixModel::sync_range(InodeId file, std::uint64_t offset, std::uint64_t length) {
  const Contents bytes = visible_.inode(file).contents.slice(offset, length);
  const std::uint64_t end = offset + bytes.size();
  // An operation that is kept later must not undo these bytes. So truncations take effect now, and
  // writes get the new bytes where they overlap.
  std::uint64_t cut = UINT64_MAX;
  for (Operation& operation : unsynced_ | std::views::reverse) {
    if (operation.changes_names() || operation.inode != file) continue;
    if (operation.kind == OperationKind::truncate) {
      cut = std::min(cut, operation.offset);
      continue;
    }
    operation.data = operation.data.slice(0, cut - std::min(cut, operation.offset));
    const std::uint64_t from = std::max(offset, operation.offset);
    const std::uint64_t to = std::min(end, operation.offset + operation.data.size());
    if (from < to) {
      operation.data.write(from - operation.offset, bytes.slice(from - offset, to - from));
    }
  }
  std::erase_if(unsynced_, [&](const Operation& operation) {
    if (operation.changes_names() || operation.inode != file) return false;
    if (operation.kind == OperationKind::write) {
      return operation.data.size() == 0 ||
             (operation.offset >= offset && operation.offset + operation.data.size() <= end);
    }
    carry_out(durable_, operation);
    return true;
  });
  durable_.edit(file).contents.write(offset, bytes);
}

void PosixModel::forget_unreachable() {
  if (std::ranges::count(unsynced_, OperationKind::unlink, &Operation::kind) == 0) return;
  std::vector<bool> reachable(durable_.size());
  const auto reach = [&](const auto& self, InodeId id) -> void {
    if (reachable[id]) return;
    reachable[id] = true;
    for (const auto& [name, child] : durable_.inode(id).entries) self(self, child);
  };
  reach(reach, kRootInode);
  for (const Operation& operation : unsynced_) {
    if (has_to(operation)) reach(reach, operation.inode);
    if (operation.kind == OperationKind::exchange) reach(reach, *operation.other);
  }
  std::erase_if(unsynced_, [&](const Operation& operation) {
    return operation.kind == OperationKind::unlink && !reachable[operation.from.directory];
  });
}

void PosixModel::make_durable(std::vector<bool> marked) {
  mark_prerequisites(marked);
  std::size_t left = 0;
  for (std::size_t index = 0; index < unsynced_.size(); ++index) {
    if (marked[index]) {
      carry_out(durable_, unsynced_[index]);
    } else if (left++ != index) {
      unsynced_[left - 1] = std::move(unsynced_[index]);
    }
  }
  unsynced_.resize(left);
}

void PosixModel::fail_sync(InodeId file, bool evict) {
  Contents on_disk = durable_.inode(file).contents;
  for (Operation& operation : unsynced_) {
    if (operation.changes_names() || operation.inode != file) continue;
    if (operation.kind == OperationKind::truncate) {
      on_disk.resize(operation.offset);
    } else {
      operation.dropped = true;
      apply_write(on_disk, operation, {});
    }
  }
  if (evict) visible_.edit(file).contents = std::move(on_disk);
}

void PosixModel::flip_bit(InodeId file, std::uint64_t offset, int bit) {
  flip(visible_.edit(file).contents, offset, bit);
  flip(durable_.edit(file).contents, offset, bit);
  for (Operation& operation : unsynced_) {
    if (operation.kind == OperationKind::write && operation.inode == file &&
        operation.offset <= offset) {
      flip(operation.data, offset - operation.offset, bit);
    }
  }
}

void PosixModel::mark_prerequisites(std::vector<bool>& marked) const {
  // Only a move ties one name to another, but any later change to a name needs the earlier ones.
  std::size_t first_unmarked = 0;
  while (first_unmarked < marked.size() &&
         (marked[first_unmarked] || !unsynced_[first_unmarked].changes_names())) {
    ++first_unmarked;
  }
  std::set<std::pair<InodeId, std::string_view>> names;
  for (std::size_t index = marked.size(); index-- > first_unmarked;) {
    const Operation& operation = unsynced_[index];
    if (!operation.changes_names()) continue;
    const std::pair<InodeId, std::string_view> from(operation.from.directory, operation.from.name);
    const std::pair<InodeId, std::string_view> to(operation.to.directory, operation.to.name);
    marked[index] = marked[index] || (has_from(operation) && names.contains(from)) ||
                    (has_to(operation) && names.contains(to));
    if (!marked[index]) continue;
    if (has_from(operation)) names.insert(from);
    if (has_to(operation)) names.insert(to);
  }
}

std::vector<std::size_t> PosixModel::prerequisites(std::size_t index) const {
  std::vector<bool> marked(index + 1);
  marked[index] = true;
  mark_prerequisites(marked);
  std::vector<std::size_t> needed;
  for (std::size_t earlier = 0; earlier < index; ++earlier) {
    if (marked[earlier]) needed.push_back(earlier);
  }
  return needed;
}

std::vector<bool> PosixModel::survivors(std::span<const Fate> fates) const {
  if (fates.size() != unsynced_.size()) {
    throw std::logic_error("PosixModel: each unsynced operation needs one fate");
  }
  std::vector<bool> marked(fates.size());
  for (std::size_t index = 0; index < fates.size(); ++index) {
    marked[index] = fates[index].kind != Fate::lost;
  }
  mark_prerequisites(marked);
  return marked;
}

Tree PosixModel::after_power_loss(std::span<const Fate> fates) const {
  const std::vector<bool> marked = survivors(fates);
  Tree left = durable_;
  for (std::size_t index = 0; index < fates.size(); ++index) {
    if (marked[index]) carry_out(left, unsynced_[index], fates[index]);
  }
  return left;
}

void PosixModel::lose_power(std::span<const Fate> fates) {
  durable_ = after_power_loss(fates);
  visible_ = durable_;
  unsynced_.clear();
}

}  // namespace derail::sim
