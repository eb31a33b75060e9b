#pragma once

#include <vector>

#include "props/harness/draw.h"
#include "props/suites/checkpoint/workload.h"
#include "sim/fault.h"

namespace derail::props::checkpoint {

Workload draw_workload(Draw& draw);
/// Faults aimed at calls that `workload` makes on that storage.
std::vector<sim::Fault> draw_faults(Draw& draw, const Workload& workload, sim::Profile profile);

}  // namespace derail::props::checkpoint
