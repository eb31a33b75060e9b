#pragma once

#include <span>
#include <vector>

#include "sim/choices.h"
#include "sim/storage/posix_model.h"

namespace derail::sim {

/// What one power loss does with each unsynced operation. The plainest keeps them all.
///
/// Half the time each operation has a fate of its own. Otherwise the fates follow one of a few
/// patterns, which are the outcomes that an exhaustive search tries: 2n + 5 of them for n
/// operations, where all subsets would be 2^n.
std::vector<Fate> choose_fates(std::span<const Operation> unsynced, Choices& choices);

}  // namespace derail::sim
