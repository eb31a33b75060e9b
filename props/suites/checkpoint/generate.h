#pragma once

#include <vector>

#include "props/harness/draw.h"
#include "props/harness/scenario.h"
#include "props/suites/checkpoint/workload.h"
#include "sim/fault.h"

namespace derail::props::checkpoint {

Workload draw_workload(Draw& draw);
/// Keeps the first ops, one at least, and draws others to follow them.
void redraw_last_ops(Draw& draw, Workload& workload);
/// Faults aimed at calls that `workload` makes on that storage.
std::vector<sim::Fault> draw_faults(Draw& draw, const Workload& workload, sim::Profile profile);
/// `target` with an effect that can strike its call.
sim::Fault draw_fault_at(Draw& draw, sim::Fault target, sim::Profile profile);

/// A *chase*: a reader or a second job begins a call, and stalls in it again and again, while the
/// job goes on to save and to prune.
Scenario draw_chase(Draw& draw, sim::Profile profile);

/// How long the stalls of a chase are, and with them the job's pauses between two saves.
enum class Tempo : std::uint8_t { calls, seconds };
Workload draw_chase_workload(Draw& draw, Tempo tempo);

}  // namespace derail::props::checkpoint
