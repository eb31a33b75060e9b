#pragma once

// The run of the program in which nothing is made to fail.

#include <string>
#include <vector>

#include "props/tools/crash/campaign.h"

namespace derail::props::crash {

/// The run is `stopped` if it outlasted the program's timeout. Throws Error on Ctrl-C.
sim::RecordedRun record_plain_run(const Options& options, const std::vector<std::string>& arguments,
                                  const std::string& directory, const std::string& workspace);

/// For a run that ended with a status other than 0: that, and the end of its output.
std::string failure_of(const sim::RecordedRun& run, const std::string& program);

/// For a run that was stopped.
Findings findings_of_hang(const Options& options, const sim::RecordedRun& run,
                          const std::string& workspace);

}  // namespace derail::props::crash
