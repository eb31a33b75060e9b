#pragma once

#include <optional>
#include <vector>

#include "props/tools/run/checks/gradients/reach.h"
#include "props/tools/run/difference.h"

namespace derail::props::job {

/// A gradient that reaches its optimizer with a GradScaler's factor, or was clipped with that.
std::optional<Difference> find_misscaled(const RankLogs& ranks, const std::vector<Reach>& reaches);

}  // namespace derail::props::job
