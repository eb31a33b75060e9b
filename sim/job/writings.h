#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "sim/job/directory.h"
#include "sim/job/log.h"

namespace derail::sim::job {

/// Groups a job's changes to its directory into Writings.
class WritingTracker {
 public:
  explicit WritingTracker(const JobDirectory& directory)
      : directory_(directory), files_(directory.files()) {}

  struct Change {
    /// What is written can be no older than this update.
    std::int64_t after_update = 0;
    /// The writer has trained on once it begins a later update than this.
    std::int64_t update_begun = 0;
    /// The file that it makes anew, if it does.
    std::string created;
    std::string place;
    /// Set if it was made to fail.
    std::string error;
    bool in_background = false;
  };
  void add(const Change& change);
  /// Call it while the file is still there.
  void before_removal(const std::string& path);

  /// Ends the open Writing if the job has left it behind: no background thread is at work, and each
  /// rank that still runs has begun `update_begun`.
  std::optional<Writing> finish(std::int64_t update_begun);

 private:
  const JobDirectory& directory_;
  std::map<std::string, ListedFile> files_;
  std::optional<Writing> open_;
  std::int64_t last_update_begun_ = 0;
  /// With the place of each.
  std::map<std::string, std::string> created_;
};

}  // namespace derail::sim::job
