#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "model/env/tasks.h"
#include "model/os/temporary_directory.h"

namespace derail::sim::job {

inline constexpr std::uint64_t kMaxStartStateBytes = 1 << 30;
inline constexpr std::uint64_t kMaxStartStateEntries = 20'000;
/// What a job's clock reads when a run starts: a day in 2033, so that all real files are older.
inline constexpr std::chrono::seconds kEpoch{2'000'000'000};

struct ListedFile {
  std::uint64_t inode = 0;
  std::uint64_t size_bytes = 0;
};

/// Where the jobs of one run save. It is always a fresh directory of derail's. If the job has a
/// fixed path, it starts as a copy of what is there, and the job's calls are led to it.
class JobDirectory {
 public:
  /// `fixed` is empty, or absolute with no symlinks; it need not exist. Throws Error.
  JobDirectory(const std::string& scratch, std::string fixed);

  const std::string& path() const { return path_; }
  /// For the ranks' output and the like.
  std::string private_file(const std::string& name) const { return parent_ / name; }

  struct Location {
    /// From the directory; "." for itself.
    std::string relative;
    /// The path named the fixed directory, so the call must be led to the copy.
    bool redirected = false;
  };
  /// Nothing if the absolute `path` leads elsewhere. `follows` is about its last part.
  std::optional<Location> locate(const std::string& path, bool follows) const;
  /// `locate` takes "a/../b" for "b". This is the errno, if in the copy "a" is no directory.
  int error_on_the_way(const std::string& path) const;
  /// Whether moving `path` would take the fixed directory along.
  bool holds_fixed(const std::string& path) const;
  std::string real_path(const std::string& relative) const;
  /// What a symlink to `target` must hold to stay within the copy.
  std::string link_target(const std::string& target) const;
  /// `text` with the directory's path as the user knows it.
  std::string in_users_terms(std::string text) const;

  /// Real times would differ from run to run, and some libraries sort checkpoints by them.
  void set_modified(const std::string& relative, Duration virtual_time) const;
  std::map<std::string, ListedFile> files() const;

 private:
  void copy_start_state() const;

  TemporaryDirectory parent_;
  std::string path_;
  std::string fixed_;
};

}  // namespace derail::sim::job
