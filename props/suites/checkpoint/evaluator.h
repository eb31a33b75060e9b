#pragma once

#include <string>

#include "props/suites/checkpoint/workload.h"
#include "sim/world.h"

namespace derail::props::checkpoint {

/// Carries out an op as an evaluator in Python would: with no manager, no fsync and no retry.
void act_as_evaluator(sim::World& world, const Env& env, const std::string& eval_path,
                      const Op& op);

}  // namespace derail::props::checkpoint
