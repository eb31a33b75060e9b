#pragma once

#include <vector>

#include "props/harness/draw.h"
#include "props/suites/prune/workload.h"
#include "sim/fault.h"

namespace derail::props::prune {

Workload draw_workload(Draw& draw);
std::vector<sim::Fault> draw_faults(Draw& draw, sim::Profile profile);

}  // namespace derail::props::prune
