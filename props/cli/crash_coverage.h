#pragma once

// What `derail crash` tried and did not, in sentences.

#include <string>
#include <vector>

#include "props/cli/verdict.h"
#include "props/tools/crash/campaign.h"

namespace derail::cli {

std::vector<std::string> crash_tested(const props::crash::Findings& findings);
std::vector<Gap> crash_gaps(const props::crash::Options& options,
                            const props::crash::Findings& findings);

}  // namespace derail::cli
