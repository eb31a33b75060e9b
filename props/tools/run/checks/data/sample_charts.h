#pragma once

#include <vector>

#include "props/findings/chart.h"
#include "props/tools/run/checks/data/epochs.h"

namespace derail::props::job {

/// Two for each of the first few loaders: how often an epoch has each sample, and in which order.
std::vector<Chart> sample_charts(const std::vector<TrainedLoader>& loaders);

}  // namespace derail::props::job
