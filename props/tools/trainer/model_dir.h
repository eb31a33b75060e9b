#pragma once

#include <string>

#include "model/env/env.h"

namespace derail::props {

/// Throws UsageError if `model_dir` is a checkpoint, or lies in one. Training would start afresh
/// there, and all that it saved would go when that checkpoint is pruned.
void require_outside_checkpoints(const Env& env, const std::string& model_dir);

}  // namespace derail::props
