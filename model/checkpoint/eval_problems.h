#pragma once

// What to tell the user about an eval file that has lines which cannot be read.

#include <optional>
#include <string>

#include "model/checkpoint/eval_log.h"

namespace derail {

/// Why a log is in another format altogether, which its parser sees only as tears; often nothing.
std::optional<std::string> why_not_json_lines(const EvalLog& log);

/// What is worth saying of the unreadable lines of a log that has no live tear; often nothing.
std::optional<std::string> dead_tear_warning(const EvalLog& log);

}  // namespace derail
