#pragma once

// What the jobs of a failed run printed and left, kept so that the user can look at it:
//
//   job-1/rank-0.log   all that the rank printed
//   job-1/files/       what the run had written when that job ended, and so what the next one found
//   job-1/left-out.txt the files that are not there, if any

#include <cstdint>
#include <string>

#include "model/text/json.h"
#include "sim/job/run_files.h"

namespace derail::props::job {

struct KeptLimits {
  /// Of one rank's output. Past it, the middle is left out.
  std::uint64_t output_bytes = 16 << 20;
  /// Of all the files of one job. The smallest are kept first.
  std::uint64_t file_bytes = 64 << 20;
};

/// Call it when job `number` has ended. No secret of `files.folders()` is kept. Throws Error.
void keep_job(const sim::job::RunFiles& files, int number, int ranks, const std::string& folder,
              const KeptLimits& limits = {});

/// The end of what a few ranks printed, from such a folder, as a list of listings (listing.h).
/// Those with a traceback come first, and then the later jobs.
Json kept_outputs(const std::string& folder);

/// Copies such a folder to beside `scenario_file`, and returns its name there. It replaces only a
/// folder that this function has made, and that nobody has changed since. Throws Error.
std::string put_beside(const std::string& folder, const std::string& scenario_file);

}  // namespace derail::props::job
