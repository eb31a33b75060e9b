#include "sim/job/disk_mirror.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <ranges>

#include "model/env/error.h"
#include "model/env/files.h"
#include "sim/process/paths.h"
#include "sim/storage/power_loss.h"

namespace derail::sim::job {
namespace {

constexpr std::size_t kLossesNamed = 3;

std::string bytes_in(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) throw Error(fmt::format("cannot read {}, which a power loss would need", path));
  return {std::istreambuf_iterator<char>(file), {}};
}

std::vector<std::string> losses(const Tree& before, const Tree& after, const JobFolders& folders) {
  std::vector<std::string> lines;
  std::string missing;
  before.walk([&](const std::string& path, InodeId id) {
    if (!missing.empty() && path.starts_with(missing + "/")) return;
    const std::optional<InodeId> left = after.resolve(path, false).inode;
    if (!left) {
      lines.push_back(folders.shown('/' + (missing = path)) + " is gone");
    } else if (const Contents& bytes = after.inode(*left).contents;
               bytes != before.inode(id).contents) {
      lines.push_back(folders.shown('/' + path) +
                      (bytes.size() == 0 ? " is empty" : " has other bytes"));
    }
  });
  return lines;
}

}  // namespace

void DiskMirror::copied(const std::string& path) {
  InodeId folder = kRootInode;
  std::string way;
  for (const auto part : std::views::split(path, '/')) {
    if (part.empty()) continue;
    const std::string name(part.begin(), part.end());
    way += '/' + name;
    std::optional<InodeId> next = model_.visible().find(folder, name);
    if (!next) {
      next = inode_for(way, true);
      if (next) model_.link_durably({folder, name}, *next);
    }
    if (!next || model_.visible().inode(*next).kind != EntryKind::directory) return;
    folder = *next;
  }
  if (!path.empty()) add_copies(folder, path);
}

void DiskMirror::add_copies(InodeId folder, const std::string& path) {
  if (!look_at(real(path))) return;
  for (const std::string& name : names_in(real(path))) {
    const std::string below = join_path(path, name);
    if (const std::optional<InodeId> known = model_.visible().find(folder, name)) {
      if (model_.visible().inode(*known).kind == EntryKind::directory) add_copies(*known, below);
    } else if (const std::optional<InodeId> copy = inode_for(below, true)) {
      model_.link_durably({folder, name}, *copy);
    }
  }
}

void DiskMirror::changed(const std::string& path) {
  const Resolved known = resolve(path);
  if (known.error || known.place.name.empty()) return;
  const std::optional<RealFile> file = look_at(real(path));
  if (!file && known.inode) model_.unlink(known.place);
  if (file && known.inode && file->kind == EntryKind::file) follow_bytes(*known.inode, path);
  if (!file || known.inode) return;
  // The job is not asked to sync the folder that holds its own.
  if (lies_in(files_.folders().named, path)) return copied(path);
  if (const std::optional<InodeId> made = inode_for(path, false)) model_.link(known.place, *made);
}

void DiskMirror::renamed(const std::string& from, const std::string& to) {
  if (to.empty()) return changed(from);
  const Resolved target = resolve(to);
  if (target.error || target.place.name.empty()) return;
  if (!from.empty() && resolve(from).inode) return model_.rename(resolve(from).place, target.place);
  const std::optional<InodeId> arrived = inode_for(to, true);
  if (!arrived) return;
  // By way of a name of its own, so that it replaces the old file in one step.
  const Place arrival{model_.make_inode({.kind = EntryKind::directory}), "arrival"};
  model_.link_durably(arrival, *arrived);
  model_.rename(arrival, target.place);
}

void DiskMirror::synced(const std::string& path) {
  changed(path);
  if (const std::optional<InodeId> inode = resolve(path).inode) model_.sync(*inode);
}

void DiskMirror::synced_all() {
  follow_all_bytes();
  model_.sync_all();
}

std::optional<InodeId> DiskMirror::inode_for(const std::string& path, bool synced) {
  const std::optional<RealFile> file = look_at(real(path));
  if (!file) return std::nullopt;
  const bool is_file = file->kind == EntryKind::file;
  if (is_file && file->links > 1 && inodes_.contains(file->identity))
    return inodes_[file->identity];
  const InodeId inode = inodes_[file->identity] = model_.make_inode(
      {.kind = file->kind,
       .mode = file->mode,
       .target = file->kind == EntryKind::symlink ? symlink_target(real(path)) : ""});
  modified_ns_[inode] = file->modified_ns;
  if (is_file) follow_bytes(inode, path);
  if (is_file && synced) model_.sync(inode);
  if (file->kind == EntryKind::directory && synced) add_copies(inode, path);
  return inode;
}

void DiskMirror::follow_all_bytes() {
  const Tree tree = model_.visible();
  tree.walk([&](const std::string& path, InodeId id) {
    const std::optional<RealFile> file = look_at(real('/' + path));
    if (!file) return;
    modified_ns_[id] = file->modified_ns;
    if (file->kind == EntryKind::file) follow_bytes(id, '/' + path);
  });
}

void DiskMirror::follow_bytes(InodeId file, const std::string& path) {
  const std::string now = bytes_in(real(path));
  std::string before = model_.visible().inode(file).contents.bytes();
  if (now.size() < before.size()) {
    model_.truncate(file, now.size());
    before.resize(now.size());
  }
  const std::size_t start = std::ranges::mismatch(before, now).in2 - now.begin();
  std::size_t end = now.size();
  while (end > start && end <= before.size() && before[end - 1] == now[end - 1]) --end;
  if (start < end) model_.write(file, start, Contents(now.substr(start, end - start)));
}

std::string DiskMirror::lose_power(Choices& choices) {
  add_copies(kRootInode, "/");
  follow_all_bytes();
  const Tree before = model_.visible();
  model_.lose_power(choose_fates(model_.unsynced(), choices));
  try {
    if (look_at(real("/"))) rewrite_layer();
  } catch (const std::filesystem::filesystem_error& error) {
    fail_in_scratch("play a power loss", error.code().value());
  }
  std::vector<std::string> lines = losses(before, model_.visible(), files_.folders());
  if (const std::size_t count = lines.size(); count > kLossesNamed) {
    lines.resize(kLossesNamed);
    lines.push_back(fmt::format("and {} more", count - kLossesNamed));
  }
  return lines.empty() ? "all that was there stays" : fmt::format("{}", fmt::join(lines, ", "));
}

void DiskMirror::rewrite_layer() {
  namespace fs = std::filesystem;
  fs::remove_all(real("/"));
  fs::create_directory(real("/"));
  inodes_.clear();
  const Tree& tree = model_.visible();
  std::map<InodeId, std::string> written;
  tree.walk([&](const std::string& path, InodeId id) {
    const Inode& inode = tree.inode(id);
    const std::string real_path = real('/' + path);
    const auto [first, is_first] = written.try_emplace(id, real_path);
    if (inode.kind == EntryKind::directory) {
      fs::create_directory(real_path);
    } else if (inode.kind == EntryKind::symlink) {
      fs::create_symlink(inode.target, real_path);
    } else if (!is_first) {
      fs::create_hard_link(first->second, real_path);
    } else if (!(std::ofstream(real_path) << inode.contents.bytes() << std::flush)) {
      fail_in_scratch("play a power loss", errno);
    }
    if (const auto file = look_at(real_path)) inodes_[file->identity] = id;
  });
  tree.walk([&](const std::string& path, InodeId id) {
    files_.set_modified('/' + path, std::chrono::nanoseconds(modified_ns_[id]) - kEpoch);
  });
}

}  // namespace derail::sim::job
