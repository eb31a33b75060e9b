#include "sim/storage/unsynced_names.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>
#include <string_view>

#include "model/text/words.h"

namespace derail::sim {
namespace {

/// Indexed by OperationKind.
constexpr std::array<std::string_view, 6> kChangeNames = {"create",   "remove", "rename",
                                                          "exchange", "write",  "truncate"};

/// Starts the path of what lies in a directory that is gone for good.
constexpr std::string_view kRemoved = "(removed)";

/// The last name that each inode was given.
class InodeNames {
 public:
  explicit InodeNames(const Tree& durable) : durable_(durable) { add_children(kRootInode); }

  void set(InodeId inode, const Place& place) {
    if (places_.insert_or_assign(inode, place).second) add_children(inode);
  }
  std::string path_of(InodeId inode) const {
    std::string path;
    // Names of different moments can form a loop.
    for (std::size_t depth = 0; inode != kRootInode; ++depth) {
      const auto found = places_.find(inode);
      if (found == places_.end() || depth == places_.size()) return std::string(kRemoved) + path;
      path.insert(0, '/' + found->second.name);
      inode = found->second.directory;
    }
    return path.erase(0, 1);
  }
  std::string path_of(const Place& place) const {
    return place.directory == kRootInode ? place.name : path_of(place.directory) + '/' + place.name;
  }

 private:
  void add_children(InodeId directory) {
    for (const auto& [name, child] : durable_.inode(directory).entries) {
      if (places_.try_emplace(child, Place{directory, name}).second) add_children(child);
    }
  }

  const Tree& durable_;
  std::map<InodeId, Place> places_;
};

}  // namespace

std::vector<Point> name_unsynced(const PosixModel& model) {
  std::vector<Point> changes;
  if (model.unsynced().empty()) return changes;
  InodeNames names(model.durable());
  for (const Operation& operation : model.unsynced()) {
    std::string path;
    if (!operation.changes_names()) {
      path = names.path_of(operation.inode);
    } else if (operation.kind == OperationKind::unlink) {
      path = names.path_of(operation.from);
    } else {
      if (operation.kind != OperationKind::link) path = names.path_of(operation.from) + " to ";
      path += names.path_of(operation.to);
      names.set(operation.inode, operation.to);
    }
    const std::string_view call = kChangeNames[static_cast<std::size_t>(operation.kind)];
    changes.emplace_back(Call{CallGroup::storage, call, path}, Caller());
  }
  return changes;
}

std::vector<std::string> list_changes(std::span<const Point> changes) {
  constexpr std::size_t kMostListed = 4;
  std::vector<std::pair<std::string, int>> distinct;
  for (const Point& change : changes) {
    if (change.path.starts_with(kRemoved) && change.call != "rename") continue;
    std::string text = fmt::format("{} {}", change.call, change.path);
    if (distinct.empty() || distinct.back().first != text)
      distinct.emplace_back(std::move(text), 0);
    ++distinct.back().second;
  }
  std::vector<std::string> parts;
  // The latest are the likeliest to matter.
  const std::size_t earlier = distinct.size() - std::min(distinct.size(), kMostListed);
  if (earlier > 0) parts.push_back(counted(earlier, "earlier change"));
  for (const auto& [text, times] : std::span(distinct).subspan(earlier)) {
    parts.push_back(times == 1 ? text : fmt::format("{} ({} times)", text, times));
  }
  return parts;
}

}  // namespace derail::sim
