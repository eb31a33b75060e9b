#pragma once

#include <optional>

#include "props/tools/run/difference.h"
#include "props/tools/run/reference.h"

namespace derail::props::job {

/// Looks in the JSON files of the job's last save for the path of a save that it never made, as
/// when it calls a step the best at which it has only evaluated. `log` has its files read.
std::optional<Difference> find_never_saved(const sim::job::JobLog& log, const Reference& reference);

}  // namespace derail::props::job
