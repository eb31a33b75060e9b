#pragma once

#include <map>
#include <string>
#include <tuple>

#include "props/harness/run.h"
#include "props/suites/checkpoint/stored.h"
#include "props/suites/train/unsharded_state.h"
#include "props/suites/train/workload.h"

namespace derail::props::train {

/// How one job came to where it is.
struct JobHistory {
  /// Jobs with the same lineage must have the same bits at the same micro-step. A resume under
  /// another shape starts a new one.
  std::string lineage;
  /// The step that it resumed from, or -1.
  Step resumed_at = -1;
  bool has_saved = false;
};

struct SaveRecord {
  std::string lineage;
  Shape shape;
  bool has_open_window = false;
  /// Filled only in workloads that reshape.
  UnshardedState unsharded;
};

/// What every job of a run has seen, against which each later one is checked.
class Baselines {
 public:
  explicit Baselines(Run& run) : run_(run) {}

  /// The first visit to a micro-step of a lineage is recorded, and the others must match it.
  void visit(const JobHistory& history, Step micro_step, int rank, Fingerprint print);
  std::map<SaveNumber, SaveRecord>& saves() { return saves_; }

 private:
  struct Visit {
    JobHistory history;
    Fingerprint print;
  };

  Run& run_;
  std::map<std::tuple<std::string, Step, int>, Visit> visits_;
  std::map<SaveNumber, SaveRecord> saves_;
};

}  // namespace derail::props::train
