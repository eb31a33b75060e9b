#pragma once

#include <span>

#include "props/tools/run/difference.h"
#include "props/tools/run/resume_point.h"

namespace derail::props::job {

/// If the machines of the job that shows `found` have disagreed on a file, or have both written
/// one, and that can lead to its cause: says so, and gives the advice for that.
void add_cluster_evidence(std::span<const PlayedJob> jobs, Difference& found);

}  // namespace derail::props::job
