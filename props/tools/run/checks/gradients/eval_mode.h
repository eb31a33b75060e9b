#pragma once

#include <optional>

#include "props/tools/run/checks/gradients/replicas.h"
#include "props/tools/run/difference.h"

namespace derail::props::job {

/// An update that trains a part of the model, all of whose backwards have had it in eval mode. So a
/// critic that only passes gradients on, or an attack before the real forward, is none.
std::optional<Difference> find_eval_mode(const RankLogs& ranks);

}  // namespace derail::props::job
