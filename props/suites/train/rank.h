#pragma once

#include "props/suites/checkpoint/watcher.h"
#include "props/suites/train/baselines.h"

namespace derail::props::train {

/// One start of all ranks, and what they share.
struct Job {
  Run& run;
  const Workload& workload;
  Watcher& watcher;
  Baselines& baselines;
  /// From 1.
  int number = 0;
  Shape shape;
  /// The stop that is due next, if any.
  const Stop* stop = nullptr;

  // What became of it.
  bool stopped = false;
  bool refused_gas = false;
  UnshardedState restored;
};

/// What a training script does: resumes if it can, then trains and saves to the last step. A save
/// that fails is passed over, and a restore that fails ends the job.
void run_rank(Job& job, const Env& env, Collectives& collectives);

}  // namespace derail::props::train
