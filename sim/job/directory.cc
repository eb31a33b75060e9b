#include "sim/job/directory.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include <cerrno>
#include <filesystem>

#include "model/env/error.h"
#include "model/text/words.h"
#include "sim/process/real_file.h"

namespace derail::sim::job {
namespace {

namespace fs = std::filesystem;

std::optional<std::string> path_within(std::string_view path, std::string_view folder) {
  if (folder.empty() || !path.starts_with(folder)) return std::nullopt;
  path.remove_prefix(folder.size());
  if (!path.empty() && path[0] != '/') return std::nullopt;
  while (path.ends_with('/')) path.remove_suffix(1);
  return std::string(path.empty() ? "." : path.substr(1));
}

/// With the symlinks of as much of it as exists resolved.
std::string resolved(const fs::path& path, bool follows) {
  std::error_code ignored;
  if (follows || !path.has_filename()) return fs::weakly_canonical(path, ignored);
  return (fs::weakly_canonical(path.parent_path(), ignored) / path.filename()).lexically_normal();
}

}  // namespace

JobDirectory::JobDirectory(const std::string& scratch, std::string fixed)
    : parent_("job", scratch), path_(parent_ / "out"), fixed_(std::move(fixed)) {
  try {
    if (fixed_.empty()) fs::create_directory(path_);
    if (!fixed_.empty() && fs::exists(fixed_)) copy_start_state();
  } catch (const fs::filesystem_error& error) {
    throw Error(fmt::format("cannot copy {}: {}", error.path1().string(), error.code().message()));
  }
}

void JobDirectory::copy_start_state() const {
  std::vector<fs::directory_entry> entries;
  std::uint64_t bytes = 0;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(fixed_)) {
    if (!entry.is_symlink() && entry.is_regular_file()) bytes += entry.file_size();
    entries.push_back(entry);
    if (bytes > kMaxStartStateBytes || entries.size() > kMaxStartStateEntries) {
      throw UsageError(fmt::format(
          "{} is copied for each run, and holds more than the limit of {} GiB or {} entries. "
          "Name a directory that has only what the job saves.",
          fixed_, kMaxStartStateBytes >> 30, kMaxStartStateEntries));
    }
  }
  fs::create_directory(path_);
  const auto copy_of = [&](const fs::path& path) {
    return real_path(*path_within(path.native(), fixed_));
  };
  for (const fs::directory_entry& entry : entries) {
    if (entry.is_symlink()) {
      const fs::path target = entry.path().parent_path() / fs::read_symlink(entry);
      fs::create_symlink(link_target(target.lexically_normal()), copy_of(entry));
    } else if (entry.is_directory()) {
      fs::create_directory(copy_of(entry));
    } else if (entry.is_regular_file()) {
      fs::copy_file(entry, copy_of(entry));
    }
  }
  for (const fs::directory_entry& entry : entries) {
    if (entry.is_symlink() || entry.is_other()) continue;
    fs::last_write_time(copy_of(entry), entry.last_write_time());
  }
}

std::optional<JobDirectory::Location> JobDirectory::locate(const std::string& path,
                                                           bool follows) const {
  const auto within = [&](const std::string& candidate) -> std::optional<Location> {
    if (auto relative = path_within(candidate, path_)) return Location{std::move(*relative)};
    if (auto relative = path_within(candidate, fixed_)) return Location{std::move(*relative), true};
    return std::nullopt;
  };
  // By its letters first, since the fixed directory's own symlinks are not the copy's.
  if (auto location = within(fs::path(path).lexically_normal())) return location;
  if (auto location = within(resolved(path, false))) return location;
  return follows ? within(resolved(path, true)) : std::nullopt;
}

int JobDirectory::error_on_the_way(const std::string& path) const {
  const std::size_t up = (path + "/").rfind("/../");
  const auto before = up == std::string::npos ? std::nullopt : locate(path.substr(0, up), true);
  if (!before || look_through(real_path(before->relative) + "/.")) return 0;
  return errno;
}

bool JobDirectory::holds_fixed(const std::string& path) const {
  std::string folder = resolved(path, false);
  if (folder.ends_with('/')) folder.pop_back();
  return path_within(fixed_, folder).has_value();
}

std::string JobDirectory::real_path(const std::string& relative) const {
  return relative == "." ? path_ : fmt::format("{}/{}", path_, relative);
}

std::string JobDirectory::link_target(const std::string& target) const {
  const auto location = target.starts_with('/') ? locate(target, true) : std::nullopt;
  return location && location->redirected ? real_path(location->relative) : target;
}

std::string JobDirectory::in_users_terms(std::string text) const {
  return replaced(std::move(text), path_, fixed_.empty() ? "{}" : fixed_);
}

void JobDirectory::set_modified(const std::string& relative, Duration virtual_time) const {
  const auto seconds = std::chrono::floor<std::chrono::seconds>(virtual_time);
  const timespec time{(kEpoch + seconds).count(), (virtual_time - seconds).count()};
  const std::array times{time, time};
  ::utimensat(AT_FDCWD, real_path(relative).c_str(), times.data(), AT_SYMLINK_NOFOLLOW);
}

std::map<std::string, ListedFile> JobDirectory::files() const {
  std::map<std::string, ListedFile> listing;
  std::error_code error;
  for (fs::recursive_directory_iterator entry(path_, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::optional<RealFile> file = look_at(entry->path());
    if (!file || file->kind != EntryKind::file) continue;
    listing[*path_within(entry->path().native(), path_)] = {file->identity.inode, file->size_bytes};
  }
  return listing;
}

}  // namespace derail::sim::job
