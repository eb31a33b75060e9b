#pragma once

// The outcomes of a power loss that are worth trying, in families. Each function offers lists of
// losses, the latest operations first, and stops when `offer` returns false.

#include <cstddef>
#include <functional>
#include <span>
#include <vector>

#include "props/tools/crash/state.h"

namespace derail::props::crash {

using Unsynced = std::span<const sim::Operation>;
using Offer = std::function<bool(std::vector<Loss>)>;

/// With up to this many unsynced operations, every subset of them is lost in turn.
inline constexpr std::size_t kAllSubsetsUpTo = 8;

/// All data is lost while names are kept, as with delayed allocation; and everything is lost.
void lose_wholesale(Unsynced unsynced, const Offer& offer);
/// One change to a name is lost, or all that was written to one file.
void lose_one_thing(Unsynced unsynced, const Offer& offer);
/// One write is lost, torn or left as zeros; one operation alone is kept; all after one are lost.
void lose_in_detail(Unsynced unsynced, const Offer& offer);
/// Every subset, or beyond kAllSubsetsUpTo a sample that is the same each time.
void lose_subsets(Unsynced unsynced, const Offer& offer);

/// How much of a write can have been done when its process is killed: the kernel looks for the
/// signal between pages. Gives the first, a middle and the last of those places.
std::vector<std::uint64_t> page_cuts(std::uint64_t offset, std::uint64_t length);

}  // namespace derail::props::crash
