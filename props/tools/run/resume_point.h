#pragma once

// Where a restarted job took up training. Its weights say so, whatever its counters claim.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "sim/job/log.h"

namespace derail::props::job {

using sim::job::JobLog;

struct ResumePoint {
  /// The updates that its first weights have had. Nothing if it loaded weights that no run had.
  std::optional<std::int64_t> updates;
  /// By rank: the step of the unbroken run that it should make first. Empty if it is not on that
  /// run's course: it started from nothing, or an earlier job had left the course.
  std::vector<std::size_t> steps;
};

/// An earlier job of the same run.
struct Ancestor {
  const JobLog* log = nullptr;
  std::int64_t updates_inherited = 0;
};

/// Each rank of `job` that steps at all must have made a step.
ResumePoint find_resume_point(const JobLog& unbroken, std::span<const Ancestor> ancestors,
                              const JobLog& job);

}  // namespace derail::props::job
