#pragma once

#include <memory>

#include "model/env/tasks.h"
#include "sim/scheduler.h"

namespace derail::sim {

/// Tasks, locks and time on the scheduler. Taking a lock lets other tasks run, and a wait now and
/// then wakes for no reason. In a dead process locks do nothing, so that its tasks can unwind.
std::unique_ptr<Tasks> make_tasks(Scheduler& scheduler);

}  // namespace derail::sim
