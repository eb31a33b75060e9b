#pragma once

// What the machines of a job believe of the files on NFS. The server is the run's private copy.

#include <chrono>
#include <deque>
#include <string>

#include "sim/job/run_files.h"
#include "sim/storage/nfs_cache.h"

namespace derail::sim::job {

/// Linux's least for a folder (acdirmin).
inline constexpr std::chrono::seconds kNfsCacheLifetime{30};

/// How a call is answered from a cache that is out of date. All empty if it reaches the server.
struct StaleAnswer {
  int error = 0;
  /// As FileCall::stand_in.
  std::string stand_in;
  /// "still takes out/ckpt for absent".
  std::string belief;
};

class NfsClients {
 public:
  NfsClients(const Scheduler& scheduler, const RunFiles& files, int machines);

  /// Call it before each call that is made. Throws Error.
  StaleAnswer answer(int machine, const FileCall& call);
  void forget(int machine) { caches_[machine].clear(); }

 private:
  /// Whether it takes the last part of `path` to be there.
  bool believes_in(NfsCache& cache, const std::string& path) const;
  /// The answer for the first part of `path` that is wrongly taken for absent.
  StaleAnswer look_up(NfsCache& cache, const std::string& path) const;
  StaleAnswer status_of(NfsCache& cache, const std::string& path) const;
  std::string make_stand_in(const FileStatus& status) const;

  const RunFiles& files_;
  std::deque<NfsCache> caches_;
};

}  // namespace derail::sim::job
