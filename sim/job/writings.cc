#include "sim/job/writings.h"

#include <algorithm>
#include <utility>

#include "sim/process/real_file.h"

namespace derail::sim::job {

void WritingTracker::add(const Change& change) {
  if (!open_) open_ = Writing{.after_update = change.after_update, .place = change.place};
  open_->after_update = std::min(open_->after_update, change.after_update);
  last_update_begun_ = std::max(last_update_begun_, change.update_begun);
  if (open_->error.empty() && !change.error.empty()) {
    open_->error = change.error;
    open_->failed_in_background = change.in_background;
  }
  if (change.created.empty()) return;
  // A line of a log may come first, and say less about the rest.
  if (created_.empty()) open_->place = change.place;
  created_.emplace(change.created, change.place);
}

void WritingTracker::before_removal(const std::string& path) {
  const std::optional<RealFile> file = look_at(directory_.real_path(path));
  if (!open_ || !file || file->kind != EntryKind::file) return;
  const bool is_old = std::ranges::any_of(
      files_, [&](const auto& entry) { return entry.second.inode == file->identity.inode; });
  if (!is_old) open_->removed[path] = file->size_bytes;
}

std::optional<Writing> WritingTracker::finish(std::int64_t update_begun) {
  if (!open_ || update_begun <= last_update_begun_) return std::nullopt;
  const auto before = std::exchange(files_, directory_.files());
  std::uint64_t largest = 0;
  for (const auto& [path, file] : files_) {
    const auto old = before.find(path);
    const auto created = created_.find(path);
    if (created == created_.end() && old != before.end() && old->second.inode == file.inode) {
      continue;
    }
    open_->files[path] = file.size_bytes;
    if (file.size_bytes <= largest) continue;
    largest = file.size_bytes;
    if (created != created_.end()) open_->place = created->second;
  }
  created_.clear();
  return std::exchange(open_, std::nullopt);
}

}  // namespace derail::sim::job
