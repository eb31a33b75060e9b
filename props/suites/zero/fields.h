#pragma once

#include <map>
#include <string>

#include "model/zero/progress.h"

namespace derail::props {

/// Numbers of an engine's state by name, so that a failure can say which of them differ.
using Fields = std::map<std::string, double>;

Fields fields_of(const Progress& progress);

/// Those of `ours` that `theirs` has with another value, as "micro_steps 3, not 4; ...".
std::string differing_fields(const Fields& ours, const Fields& theirs);

}  // namespace derail::props
