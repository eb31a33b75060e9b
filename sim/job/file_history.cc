#include "sim/job/file_history.h"

#include <algorithm>
#include <functional>

#include "model/env/hash.h"
#include "sim/job/pattern.h"

namespace derail::sim::job {
namespace {

/// Empty if there is no stack, as in a program that the job has started.
std::string origin_of(const std::string& stack, std::string_view below = {}) {
  return stack.empty() ? "" : to_hex(std::hash<std::string>()(stack)) + name_pattern(below);
}

}  // namespace

std::vector<WrittenFile> FileHistory::add(const FileCall& call, bool existed, const FileView& view,
                                          const Writer& writer) {
  of_all_disks_.reset();
  if (call.exchanges()) {
    exchanged(call, view, writer);
  } else if (call.name == "rename" && !call.new_path.empty()) {
    moved(taken(call.path, writer.disk), call.new_path, view, writer);
  } else if (call.name == "rename" || call.name == "unlink" || call.name == "rmdir") {
    std::vector<WrittenFile> gone = removed(call.path, writer.disk);
    // It was the user's, then.
    if (gone.empty()) gone.push_back({.path = call.path});
    for (WrittenFile& file : gone) file.removed_at = writer.place.line;
    return gone;
  } else if (call.name == "create" || call.name == "mkdir" || (call.name == "append" && !existed)) {
    made(call.path, call.name == "mkdir", writer);
  } else if (call.name == "write" && existed) {
    wrote(call.path, writer);
  }
  return {};
}

const FileHistory::Files& FileHistory::files() const {
  if (disks_.empty() || disks_.rbegin()->first == 0) return disks_[0];
  if (of_all_disks_) return *of_all_disks_;
  Files& all = of_all_disks_.emplace();
  for (const auto& [disk, files] : disks_) {
    for (const auto& [path, file] : files) {
      WrittenFile& first = all.try_emplace(path, file).first->second;
      first.named = std::max(first.named, file.named);
      if (file.written <= first.written) continue;
      first.written = file.written;
      first.job = file.job;
      first.after_update = file.after_update;
    }
  }
  return all;
}

void FileHistory::made(const std::string& path, bool is_folder, const Writer& writer) {
  ++time_;
  disks_[writer.disk][path] = {path,       is_folder, origin_of(writer.stack), writer.place,
                               writer.job, time_,     writer.after_update,     time_,
                               writer.disk};
}

void FileHistory::wrote(const std::string& path, const Writer& writer) {
  WrittenFile& file =
      disks_[writer.disk]
          .try_emplace(path, WrittenFile{.path = path, .place = writer.place, .disk = writer.disk})
          .first->second;
  file.job = writer.job;
  file.after_update = writer.after_update;
  file.written = ++time_;
}

FileHistory::Moving FileHistory::taken(const std::string& from, int disk) {
  Moving files;
  for (WrittenFile& file : removed(from, disk))
    files[file.path.substr(from.size())] = std::move(file);
  return files;
}

void FileHistory::exchanged(const FileCall& call, const FileView& view, const Writer& writer) {
  const auto last_written = [&](const Moving& files, const std::string& from) {
    std::uint64_t last = from.empty() ? time_ + 1 : 0;
    for (const auto& [below, file] : files) last = std::max(last, file.written);
    return last;
  };
  const Moving first = taken(call.path, writer.disk);
  const Moving second = taken(call.new_path, writer.disk);
  const bool first_is_newer = last_written(first, call.path) > last_written(second, call.new_path);
  if (!call.new_path.empty()) moved(first, call.new_path, view, writer, !first_is_newer);
  if (!call.path.empty()) moved(second, call.path, view, writer, first_is_newer);
}

void FileHistory::moved(const Moving& files, const std::string& to, const FileView& view,
                        const Writer& writer, bool is_displaced) {
  removed(to, writer.disk);
  ++time_;
  for (std::vector<Found> left = {view.find(to, false)}; !left.empty();) {
    const Found found = std::move(left.back());
    left.pop_back();
    if (!found.file) continue;
    const std::string below = found.path.substr(to.size());
    if (is_displaced && !files.contains(below)) continue;
    const WrittenFile arrived{.place = writer.place,
                              .job = writer.job,
                              .written = time_,
                              .after_update = writer.after_update,
                              .disk = writer.disk};
    WrittenFile& file = disks_[writer.disk][found.path] =
        files.contains(below) ? files.at(below) : arrived;
    file.path = found.path;
    file.is_folder = found.is(EntryKind::directory);
    if (!is_displaced) {
      file.origin = origin_of(writer.stack, below);
      file.named = time_;
    }
    if (!file.is_folder) continue;
    for (const ListedName& entry : view.list(found))
      left.push_back(view.find_in(found, entry.name));
  }
}

std::vector<WrittenFile> FileHistory::removed(const std::string& path, int disk) {
  Files& files = disks_[disk];
  std::vector<WrittenFile> gone;
  if (path.empty()) return gone;
  if (auto itself = files.extract(path)) gone.push_back(std::move(itself.mapped()));
  const std::string prefix = path + '/';
  for (auto at = files.lower_bound(prefix); at != files.end() && at->first.starts_with(prefix);) {
    gone.push_back(std::move(at->second));
    at = files.erase(at);
  }
  return gone;
}

}  // namespace derail::sim::job
