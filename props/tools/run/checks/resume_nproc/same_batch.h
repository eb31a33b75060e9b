#pragma once

// The rest of the training, where a restart on other ranks has kept the global batch.

#include <cstdint>
#include <optional>
#include <string>

#include "props/tools/run/difference.h"

namespace derail::props::job {

struct CourseComparison {
  std::optional<Difference> finding;
  /// Those whose gradients are alike.
  std::int64_t updates = 0;
  /// Why the others cannot be compared, if there are any.
  std::string obstacle;
};

/// `restart` has run to its end, from the weights after `saved` updates of `uninterrupted`. It must
/// have that job's learning rates and length, and its gradients where both have the same samples.
CourseComparison compare_course(const sim::job::JobLog& uninterrupted, std::int64_t saved,
                                const sim::job::JobLog& restart);

}  // namespace derail::props::job
