#pragma once

#include <vector>

#include "model/text/json.h"
#include "props/tools/run/checks/gradients/replicas.h"
#include "props/tools/run/difference.h"

namespace derail::props::job {

struct GradientAccount {
  std::vector<Difference> findings;
  /// The report's `gradients`, as docs/run-gradients.md has it.
  Json json;
};

GradientAccount account_for_gradients(const RankLogs& ranks);

}  // namespace derail::props::job
