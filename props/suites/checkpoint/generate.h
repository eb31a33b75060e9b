#pragma once

#include <vector>

#include "props/harness/draw.h"
#include "props/suites/checkpoint/workload.h"
#include "sim/fault.h"
#include "sim/script/script.h"

namespace derail::props::checkpoint {

Workload draw_workload(Draw& draw);
/// A *chase*: a reader or a second job begins a call, and the job goes on to save, once a second or
/// so. It takes draw_chase_faults to make that call slow.
Workload draw_chase(Draw& draw);
/// Keeps the first ops, one at least, and draws others to follow them.
void redraw_last_ops(Draw& draw, Workload& workload);
/// Faults aimed at calls that `workload` makes on that storage.
std::vector<sim::Fault> draw_faults(Draw& draw, const Workload& workload, sim::Profile profile);
/// Stalls that spread the other processes' calls over the job's saves, and a few other faults.
std::vector<sim::Fault> draw_chase_faults(Draw& draw, const Workload& workload,
                                          sim::Profile profile);
/// Choices that are too seldom made alike all through a run: short stalls, and listings that tear.
sim::Script draw_chase_script(Draw& draw, sim::Profile profile);
/// `target` with an effect that can strike its call.
sim::Fault draw_fault_at(Draw& draw, sim::Fault target, sim::Profile profile);

}  // namespace derail::props::checkpoint
