#pragma once

#include <vector>

#include "props/tools/run/checks/data/causes.h"
#include "props/tools/run/checks/data/epochs.h"
#include "props/tools/run/difference.h"

namespace derail::props::job {

/// Samples that come again within an epoch, and epochs that are alike. `loaders` are of `ranks`.
std::vector<Difference> find_repeats(const std::vector<sim::job::RankLog>& ranks,
                                     const std::vector<TrainedLoader>& loaders);

}  // namespace derail::props::job
