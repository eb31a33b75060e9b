#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "sim/job/log.h"
#include "sim/job/run_files.h"

namespace derail::sim::job {

/// Whether the file at the real `path` is more than text, a picture or sound.
bool may_hold_tensors(const std::string& path);

/// Groups a job's changes to files into FileWrites.
class FileWriteTracker {
 public:
  explicit FileWriteTracker(const RunFiles& files)
      : files_(files), since_(files.history().time()) {}

  struct Change {
    /// What is written can be no older than this update.
    std::int64_t after_update = 0;
    /// The writer has trained on once it begins a later update than this.
    std::int64_t update_begun = 0;
    std::vector<WrittenFile> removed;
    /// Set if it was made to fail.
    std::optional<InjectedError> error;
  };
  void add(Change change);

  /// Ends the open FileWrite if the job has left it behind: no background thread is at work, and
  /// each rank that still runs has begun `update_begun`.
  std::optional<FileWrite> finish(std::int64_t update_begun);
  /// What has been made or written since the last FileWrite.
  std::vector<WrittenFile> unfinished() const;

 private:
  const RunFiles& files_;
  std::optional<FileWrite> open_;
  std::int64_t last_update_begun_ = 0;
  /// FileHistory::time when the last FileWrite ended.
  std::uint64_t since_;
};

}  // namespace derail::sim::job
