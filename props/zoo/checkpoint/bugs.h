#pragma once

#include <vector>

#include "props/harness/bug.h"

namespace derail::props {

/// The known ways to lose or spoil a checkpoint.
std::vector<Bug> checkpoint_bugs();

/// Its three parts: in what is kept and offered, in how it reaches and leaves storage, and in how
/// tasks and ranks work together.
std::vector<Bug> retention_bugs();
std::vector<Bug> durability_bugs();
std::vector<Bug> coordination_bugs();

}  // namespace derail::props
