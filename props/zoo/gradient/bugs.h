#pragma once

#include <vector>

#include "props/harness/bug.h"

namespace derail::props {

/// The known ways to lose or distort a gradient.
std::vector<Bug> gradient_bugs();

}  // namespace derail::props
