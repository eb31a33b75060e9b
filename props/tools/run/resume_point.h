#pragma once

// Where a restarted job took up training. Its weights say so, whatever its counters claim.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "props/tools/run/reference.h"

namespace derail::props::job {

using sim::job::JobLog;

struct ResumePoint {
  /// The updates that its first weights have had. Nothing if it loaded weights that no run had.
  std::optional<std::int64_t> updates;
  /// By rank: the step of the uninterrupted run that it should make first. Empty if it is not on
  /// that run's course: it started from nothing, or an earlier job had left the course.
  std::vector<std::size_t> steps;
};

struct PlayedJob {
  JobLog log;
  /// Nothing for a restart that had not begun to train.
  std::optional<ResumePoint> start;
};

/// An earlier job of the same run.
struct Ancestor {
  const JobLog* log = nullptr;
  std::int64_t updates_inherited = 0;
};

/// Whether a restart has made a step, and not just one of those that it would have thrown away.
bool has_begun_to_train(const Reference& reference, const JobLog& job);

/// Each rank of `job` that steps at all must have made a step.
ResumePoint find_resume_point(const Reference& reference, std::span<const Ancestor> ancestors,
                              const JobLog& job);

}  // namespace derail::props::job
