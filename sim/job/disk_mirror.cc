#include "sim/job/disk_mirror.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <iterator>

#include "model/env/error.h"
#include "sim/storage/power_loss.h"

namespace derail::sim::job {
namespace {

constexpr std::size_t kLossesNamed = 3;

std::string bytes_in(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) throw Error(fmt::format("cannot read {}, which a power loss would need", path));
  return {std::istreambuf_iterator<char>(file), {}};
}

std::vector<std::string> losses(const Tree& before, const Tree& after) {
  std::vector<std::string> lines;
  std::string missing;
  before.walk([&](const std::string& path, InodeId id) {
    if (!missing.empty() && path.starts_with(missing + "/")) return;
    const std::optional<InodeId> left = after.resolve(path, false).inode;
    if (!left) {
      lines.push_back((missing = path) + " is gone");
    } else if (const Contents& bytes = after.inode(*left).contents;
               bytes != before.inode(id).contents) {
      lines.push_back(path + (bytes.size() == 0 ? " is empty" : " has other bytes"));
    }
  });
  return lines;
}

}  // namespace

DiskMirror::DiskMirror(const JobDirectory& directory) : directory_(directory) {
  if (look_at(directory.path())) add_entries(kRootInode, ".", true);
  model_.sync_all();
}

void DiskMirror::changed(const std::string& path) {
  const Resolved known = resolve(path);
  if (known.error || known.place.name.empty()) return;
  const std::optional<RealFile> real = look_at(directory_.real_path(path));
  if (!real && known.inode) model_.unlink(known.place);
  if (real && !known.inode) add(known.place, path, false);
  if (real && known.inode && real->kind == EntryKind::file) follow_bytes(*known.inode, path);
}

void DiskMirror::renamed(const std::string& from, const std::string& to) {
  if (to.empty()) return changed(from);
  const Resolved target = resolve(to);
  if (target.error || target.place.name.empty()) return;
  if (!from.empty() && resolve(from).inode) return model_.rename(resolve(from).place, target.place);
  // By way of a name of its own, so that it replaces the old file in one step.
  const Place arrival{model_.make_inode({.kind = EntryKind::directory}), "arrival"};
  add(arrival, to, true);
  model_.sync(arrival.directory);
  model_.rename(arrival, target.place);
}

void DiskMirror::synced(const std::string& path) {
  if (const std::optional<InodeId> inode = resolve(path).inode) model_.sync(*inode);
}

void DiskMirror::add(const Place& place, const std::string& path, bool synced) {
  const std::string real_path = directory_.real_path(path);
  const std::optional<RealFile> real = look_at(real_path);
  if (!real) return;
  const bool is_file = real->kind == EntryKind::file;
  if (is_file && real->links > 1 && inodes_.contains(real->identity)) {
    return model_.link(place, inodes_[real->identity]);
  }
  const InodeId inode = inodes_[real->identity] = model_.make_inode(
      {.kind = real->kind,
       .mode = real->mode,
       .target = real->kind == EntryKind::symlink ? symlink_target(real_path) : ""});
  modified_ns_[inode] = real->modified_ns;
  model_.link(place, inode);
  if (is_file) follow_bytes(inode, path);
  if (real->kind == EntryKind::directory) add_entries(inode, path, synced);
  if (synced && real->kind != EntryKind::symlink) model_.sync(inode);
}

void DiskMirror::add_entries(InodeId folder, const std::string& path, bool synced) {
  for (const std::string& name : names_in(directory_.real_path(path))) {
    add({folder, name}, fmt::format("{}/{}", path, name), synced);
  }
}

void DiskMirror::follow_bytes(InodeId file, const std::string& path) {
  const std::string now = bytes_in(directory_.real_path(path));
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
  const Tree before = model_.visible();
  before.walk([&](const std::string& path, InodeId id) {
    if (const auto real = look_at(directory_.real_path(path))) modified_ns_[id] = real->modified_ns;
  });
  model_.lose_power(choose_fates(model_.unsynced(), choices));
  try {
    if (look_at(directory_.path())) rewrite_directory();
  } catch (const std::filesystem::filesystem_error& error) {
    throw Error(fmt::format("cannot write {}: {}", error.path1().string(), error.code().message()));
  }
  std::vector<std::string> lines = losses(before, model_.visible());
  if (const std::size_t count = lines.size(); count > kLossesNamed) {
    lines.resize(kLossesNamed);
    lines.push_back(fmt::format("and {} more", count - kLossesNamed));
  }
  return lines.empty() ? "all that was there stays" : fmt::format("{}", fmt::join(lines, ", "));
}

void DiskMirror::rewrite_directory() {
  namespace fs = std::filesystem;
  fs::remove_all(directory_.path());
  fs::create_directory(directory_.path());
  inodes_.clear();
  const Tree& tree = model_.visible();
  std::map<InodeId, std::string> written;
  tree.walk([&](const std::string& path, InodeId id) {
    const Inode& inode = tree.inode(id);
    const std::string real_path = directory_.real_path(path);
    const auto [first, is_first] = written.try_emplace(id, real_path);
    if (inode.kind == EntryKind::directory) {
      fs::create_directory(real_path);
    } else if (inode.kind == EntryKind::symlink) {
      fs::create_symlink(inode.target, real_path);
    } else if (!is_first) {
      fs::create_hard_link(first->second, real_path);
    } else if (!(std::ofstream(real_path) << inode.contents.bytes() << std::flush)) {
      throw Error("cannot write " + real_path);
    }
    if (const auto real = look_at(real_path)) inodes_[real->identity] = id;
  });
  tree.walk([&](const std::string& path, InodeId id) {
    directory_.set_modified(path, std::chrono::nanoseconds(modified_ns_[id]) - kEpoch);
  });
}

}  // namespace derail::sim::job
