#pragma once

#include <cstdint>
#include <set>

#include "sim/job/log.h"

namespace derail::props::job {

/// Tells a file's tensors that may be a model's from its logs, its random states and its data.
class ModelShapes {
 public:
  explicit ModelShapes(const sim::job::JobLog& log);

  bool has(const sim::job::SavedTensor& tensor) const;

 private:
  std::set<sim::job::Shape> shapes_;
  /// Of all that one optimizer updates, as in a flat copy.
  std::set<std::int64_t> totals_;
};

}  // namespace derail::props::job
