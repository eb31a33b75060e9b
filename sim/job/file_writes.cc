#include "sim/job/file_writes.h"

#include <algorithm>
#include <array>
#include <fstream>
#include <utility>

namespace derail::sim::job {

bool may_hold_tensors(const std::string& path) {
  constexpr std::array<std::string_view, 6> kMediaSignatures = {"\x89PNG", "\xff\xd8\xff", "GIF8",
                                                                "RIFF",    "%PDF",         "OggS"};
  const std::optional<RealFile> file = look_at(path);
  if (!file || file->kind != EntryKind::file) return false;
  std::string head(4096, '\0');
  std::ifstream stream(path, std::ios::binary);
  head.resize(stream.read(head.data(), std::ssize(head)).gcount());
  const auto is_signed = [&](std::string_view signature) { return head.starts_with(signature); };
  return head.find('\0') != std::string::npos && std::ranges::none_of(kMediaSignatures, is_signed);
}

void FileWriteTracker::add(Change change) {
  if (!open_) open_ = FileWrite{.after_update = change.after_update};
  open_->after_update = std::min(open_->after_update, change.after_update);
  last_update_begun_ = std::max(last_update_begun_, change.update_begun);
  if (!open_->error) open_->error = std::move(change.error);
  for (WrittenFile& file : change.removed) {
    file.is_new = file.named > since_;
    open_->removed.push_back(std::move(file));
  }
}

std::vector<WrittenFile> FileWriteTracker::unfinished() const {
  std::vector<WrittenFile> files;
  for (const auto& [path, file] : files_.history().files()) {
    if (std::max(file.written, file.named) <= since_) continue;
    WrittenFile& left = files.emplace_back(file);
    left.is_new = file.named > since_;
    const std::optional<RealFile> real = look_at(files_.real(file));
    left.is_symlink = real && real->kind == EntryKind::symlink;
    left.may_hold_tensors = may_hold_tensors(files_.real(file));
  }
  return files;
}

std::optional<FileWrite> FileWriteTracker::finish(std::int64_t update_begun) {
  if (!open_ || update_begun <= last_update_begun_) return std::nullopt;
  std::optional<std::int64_t> tensors_after;
  open_->files = unfinished();
  for (const WrittenFile& file : open_->files) {
    if (!file.may_hold_tensors || !file.is_new || file.written <= since_) continue;
    tensors_after = std::min(tensors_after.value_or(file.after_update), file.after_update);
  }
  // A line of a log may be older than the save that it is mixed with.
  open_->after_update = tensors_after.value_or(open_->after_update);
  since_ = files_.history().time();
  return std::exchange(open_, std::nullopt);
}

}  // namespace derail::sim::job
