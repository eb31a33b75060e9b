#pragma once

#include <span>
#include <string>
#include <vector>

#include "sim/trace.h"

namespace derail::sim {

/// The milestones and faults of a run, numbered, and then the lines of its violation. Ranks that
/// do the same thing in a row share a line. "X begins" is left out if "X ..." comes next.
std::vector<std::string> tell_story(std::span<const Event> events);

}  // namespace derail::sim
