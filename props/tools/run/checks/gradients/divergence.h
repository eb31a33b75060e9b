#pragma once

#include <optional>
#include <vector>

#include "props/tools/run/checks/gradients/causes.h"
#include "props/tools/run/checks/gradients/reach.h"
#include "props/tools/run/difference.h"

namespace derail::props::job {

/// The first place at which copies of a parameter part for good, or never were the same.
std::optional<Difference> find_divergence(const RankLogs& ranks,
                                          const std::vector<SharedParameter>& parameters,
                                          const std::vector<Reach>& reaches);

}  // namespace derail::props::job
