#pragma once

// The model directory that the benchmarks prune. peer_tzrec.py makes one of the same shape.

#include <functional>
#include <string>
#include <string_view>

#include "model/checkpoint/manager.h"

namespace derail::bench {

inline constexpr int kCheckpoints = 1000;
inline constexpr int kFilesPerCheckpoint = 64;
/// How many the big delete leaves.
inline constexpr int kKept = 5;

/// Calls `put` for each file of steps 1 to kCheckpoints, and for an eval file in which step 1 is
/// the best. Saving them would take minutes of fsync.
void make_sample(const std::string& model_dir,
                 const std::function<void(const std::string& path, std::string_view bytes)>& put);
/// As many, with the names that TorchEasyRec gives its files.
void make_foreign_sample(
    const std::string& model_dir,
    const std::function<void(const std::string& path, std::string_view bytes)>& put);

/// Times the passes of a manager, from the first storage call to the last.
class TimedPasses {
 public:
  TimedPasses(const StorageFactory& storage, const std::string& model_dir, RetentionPolicy policy);
  /// Runs one, and returns its seconds.
  double run();
  const PruneReport& report() const { return report_; }

 private:
  Duration began_{};
  Duration ended_{};
  PruneReport report_;
  CheckpointManager manager_;
};

Env local_env(const StorageFactory& storage);

}  // namespace derail::bench
