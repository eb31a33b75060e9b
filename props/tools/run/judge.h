#pragma once

#include <span>
#include <vector>

#include "props/tools/run/difference.h"
#include "props/tools/run/resume_point.h"
#include "sim/trace.h"

namespace derail::props::job {

/// `text`, and then the frames of the exception that has ended the job, if one has.
std::string with_traceback(std::string text, const JobLog& log);

/// All that is wrong in one run, earliest first. `events` are its trace. Throws UsageError if a job
/// ran out of time where that shows nothing.
std::vector<Difference> compare_with_uninterrupted(const Reference& reference,
                                                   std::span<const PlayedJob> jobs,
                                                   std::span<const sim::Event> events);

}  // namespace derail::props::job
