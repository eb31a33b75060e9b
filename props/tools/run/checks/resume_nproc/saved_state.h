#pragma once

// The weights and the optimizer's state with which a restart on other ranks begins.

#include <cstdint>
#include <optional>
#include <set>
#include <string>

#include "props/tools/run/difference.h"

namespace derail::props::job {

struct StateComparison {
  /// The update whose weights the restart has. Nothing if it has those of none.
  std::optional<std::int64_t> resumes_after;
  std::optional<Difference> finding;
  /// Parameters, by name.
  std::set<std::string> compared, not_compared;
};

/// Both jobs have had Observation::states. Each rank of `restart` must begin with its part of what
/// `uninterrupted` has after the update `saved`, or after a later one. With `trained_only`, buffers
/// and weights that no optimizer holds are left out.
StateComparison compare_states(const sim::job::JobLog& uninterrupted, std::int64_t saved,
                               const sim::job::JobLog& restart, bool trained_only = false);

}  // namespace derail::props::job
