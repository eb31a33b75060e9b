#pragma once

#include <string>

#include "props/tools/run/difference.h"
#include "props/tools/run/reference.h"

namespace derail::props::job {

/// The end of a finding's story: its own advice or its cause's, and the framework's setting where
/// the user cannot edit the loop.
std::string advice_lines(const Difference& found, const Reference& reference, bool lost_power);

}  // namespace derail::props::job
