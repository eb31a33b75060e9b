#pragma once

#include <span>
#include <vector>

#include "sim/script/script.h"

namespace derail::sim {

/// Holds near `hold`, in the run that came to `points`, whose addresses are likelier to outlast a
/// change to the code: "the rename of model.ckpt-10" rather than "the 14th lock". The sturdiest
/// come first. Repeating this comes to an end.
std::vector<Hold> sturdier_holds(std::span<const Point> points, const Hold& hold);

}  // namespace derail::sim
