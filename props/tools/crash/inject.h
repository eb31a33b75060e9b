#pragma once

#include <string>

#include "props/tools/crash/campaign.h"

namespace derail::props::crash {

/// Runs the program on fresh copies of the directory: once as it is, and then with calls failing.
Findings test_failed_calls(const Options& options, const std::string& workspace);

}  // namespace derail::props::crash
