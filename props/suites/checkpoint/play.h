#pragma once

#include "props/harness/run.h"
#include "props/suites/checkpoint/workload.h"

namespace derail::props::checkpoint {

/// Runs the ops, with a new job whenever one ends or dies. Then stops the faults, and checks that
/// the directory recovers.
void play(const Workload& workload, Run& run);

}  // namespace derail::props::checkpoint
