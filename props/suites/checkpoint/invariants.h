#pragma once

#include <vector>

#include "props/harness/invariant.h"

namespace derail::props {

// Watcher checks these, in any suite that has one.
inline constexpr Invariant kLastCheckpointSurvives{
    "last-checkpoint-survives",
    "The newest checkpoint whose save returned, or a later one, restores after any crash."};
inline constexpr Invariant kNoPartialCheckpoint{
    "no-partial-checkpoint",
    "What a reader can take for a checkpoint is whole, also after a crash."};
inline constexpr Invariant kCommittedNeverChanges{
    "committed-never-changes", "No file of a visible checkpoint is ever written."};
inline constexpr Invariant kSavesAreOrdered{
    "saves-are-ordered", "A save that began after another had committed is ordered after it."};
inline constexpr Invariant kRecentAreKept{
    "recent-are-kept", "The N checkpoints committed last, and every K-th step, are never deleted."};
inline constexpr Invariant kBestIsKept{
    "best-is-kept", "The best checkpoints, and those that await their eval, are never deleted."};
inline constexpr Invariant kPinnedIsKept{"pinned-is-kept",
                                         "A pinned checkpoint is neither deleted nor saved over."};
inline constexpr Invariant kUnsurePassDeletesNothing{
    "unsure-pass-deletes-nothing",
    "Nothing is deleted while the eval file ends in a live tear, or lacks the metric."};
inline constexpr Invariant kPruneReliesOnDurable{
    "prune-relies-on-durable", "The commits and eval lines that justify a deletion are durable."};
inline constexpr Invariant kEvalResultsSurvive{
    "eval-results-survive",
    "After any crash, a result whose append returned is there, and a void one is still void."};
inline constexpr Invariant kPruneReportIsTrue{
    "prune-report-is-true",
    "What a pass reports as removed is gone, and a pass that went well names all that it removed."};
inline constexpr Invariant kOnlyRankZeroDeletes{"only-rank-0-deletes",
                                                "No other rank commits or deletes."};
inline constexpr Invariant kTrainerDoesNoPruneIo{
    "trainer-does-no-prune-io", "Only the worker deletes, and prune() neither does I/O nor waits."};
inline constexpr Invariant kHandleIsNotShared{"handle-is-not-shared",
                                              "No two tasks use one storage handle at once."};
inline constexpr Invariant kPassesCoalesce{"passes-coalesce",
                                           "At most one pass is running, and one pending."};
inline constexpr Invariant kSettlesWhenIdle{
    "settles-when-idle", "When the worker goes idle, only what retention keeps is left."};
inline constexpr Invariant kSettlesAfterClose{
    "settles-after-close", "After close() or the destructor, only what retention keeps is left."};

// The checkpoint suite adds these.
inline constexpr Invariant kRestoreIsExact{
    "restore-is-exact",
    "A restore gives exactly what one save wrote, or an error, bit rot or not."};
inline constexpr Invariant kLookupsAreRight{
    "lookups-are-right",
    "What a call gives as the latest or the best was that at some moment of it."};
inline constexpr Invariant kRanksShareOutcome{
    "ranks-share-outcome", "A save or a restore has the same result on every rank."};
inline constexpr Invariant kFailsOnlyForCause{
    "fails-only-for-cause", "A call fails only under a fault, and not under a few transient ones."};
inline constexpr Invariant kOthersAreUntouched{
    "others-are-untouched", "What is not a checkpoint in model_dir is never changed or deleted."};
inline constexpr Invariant kLeftoversAreRemoved{
    "leftovers-are-removed",
    "Once faults stop, a save and a pass leave no debris of earlier ones."};

inline std::vector<Invariant> watcher_invariants() {
  return {kLastCheckpointSurvives, kNoPartialCheckpoint,
          kCommittedNeverChanges,  kSavesAreOrdered,
          kRecentAreKept,          kBestIsKept,
          kPinnedIsKept,           kUnsurePassDeletesNothing,
          kPruneReliesOnDurable,   kEvalResultsSurvive,
          kPruneReportIsTrue,      kOnlyRankZeroDeletes,
          kTrainerDoesNoPruneIo,   kHandleIsNotShared,
          kPassesCoalesce,         kSettlesWhenIdle,
          kSettlesAfterClose};
}

}  // namespace derail::props
