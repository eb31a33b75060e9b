#pragma once

#include "props/harness/invariant.h"

namespace derail::props::prune {

inline constexpr Invariant kNewestResumableStays{
    "newest-resumable-stays",
    "The newest checkpoint that its tool can resume from is not removed, power loss or not."};
inline constexpr Invariant kBestStays{
    "best-stays", "The best whole checkpoint is not removed, nor any while the best is unknown."};
inline constexpr Invariant kNothingElseChanges{
    "nothing-else-changes", "A prune changes nothing but checkpoints that nothing needs."};
inline constexpr Invariant kSurplusGoes{
    "surplus-goes", "Once faults stop, a prune removes each whole checkpoint that nothing needs."};

}  // namespace derail::props::prune
