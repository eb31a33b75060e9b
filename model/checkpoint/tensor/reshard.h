#pragma once

// Fills one rank's targets from the shards of any number of ranks.

#include <cstddef>
#include <optional>
#include <vector>

#include "model/checkpoint/checkpoint.h"
#include "model/zero/state.h"

namespace derail {

/// `sources` has, for each of `targets.parameters`, its index in `saved`, or nothing to leave it
/// alone. Opens shards one at a time, from `rank`'s own on, and only until it has what it needs.
void fill_pieces(CheckpointReader& reader, const StateSummary& saved, int rank,
                 const RestoreTargets& targets,
                 const std::vector<std::optional<std::size_t>>& sources);

}  // namespace derail
