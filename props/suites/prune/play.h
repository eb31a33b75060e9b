#pragma once

#include <functional>

#include "model/checkpoint/foreign/plan.h"
#include "props/harness/run.h"
#include "props/suites/prune/workload.h"

namespace derail::props::prune {

using Pruner =
    std::function<void(const Env&, const std::string& directory, const RetentionPolicy&, Trust)>;

/// What `derail ckpt prune` runs.
void reference_pruner(const Env& env, const std::string& directory, const RetentionPolicy& policy,
                      Trust trust);

/// Prunes once beside the writer and the faults, and once more when both have stopped.
void play(const Workload& workload, Run& run, const Pruner& pruner = reference_pruner);

}  // namespace derail::props::prune
