#pragma once

#include "model/zero/engine.h"
#include "props/suites/train/baselines.h"
#include "props/suites/zero/model.h"

namespace derail::props::train {

/// One rank's model and engine, and the loop that trains them. It knows nothing of checkpoints.
class TrainingLoop {
 public:
  TrainingLoop(Run& run, const Workload& workload, const Shape& shape, const Env& env,
               Collectives& collectives);

  Engine& engine() { return engine_; }
  /// Makes the micro-step of this number, from 1, and checks it against `baselines`. Returns the
  /// loss.
  double advance(Step micro_step, const JobHistory& history, Baselines& baselines);
  /// The first parameter that forward would not see as its master weights, rounded. Collective.
  std::string find_stale_parameter();

 private:
  Run& run_;
  const Workload& workload_;
  ModelLayout layout_;
  TestModel model_;
  Engine engine_;
};

}  // namespace derail::props::train
