#pragma once

#include <optional>
#include <span>

#include "props/tools/run/difference.h"
#include "props/tools/run/resume_point.h"

namespace derail::props::job {

inline constexpr Cause kOutputDiffers{
    {"resume-output-differs",
     "A resumed job's final files have the same tensors as an uninterrupted job's."},
    "No checkpoint has these tensors. Save them in it, and load them at a restart."};

/// Compares the newest file of each kind that the uninterrupted run leaves with what the first job
/// that finishes has left. Only tensors of a parameter's shape count, so logs and random states do
/// not. The jobs must have made the uninterrupted run's updates.
std::optional<Difference> find_other_tensors(const Reference& reference,
                                             std::span<const PlayedJob> jobs);

}  // namespace derail::props::job
