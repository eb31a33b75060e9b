#pragma once

#include "props/harness/invariant.h"

namespace derail::props {

inline constexpr Invariant kResumeIsBitExact{
    "resume-is-bit-exact",
    "A crashed and resumed run goes on bit for bit like an uninterrupted one."};
inline constexpr Invariant kSaveChangesNothing{
    "save-changes-nothing",
    "A save changes no later bit, also when it fails or runs in the background."};
inline constexpr Invariant kReshardIsExact{
    "reshard-is-exact",
    "Another world size, stage or gas gets the saved state exactly, and an open window's sum."};
inline constexpr Invariant kChangedGasIsRefused{
    "changed-gas-is-refused", "An open window is refused by name under another gas."};
inline constexpr Invariant kNeverHalfLoaded{
    "never-half-loaded", "A failed restore leaves the engine as it was, or refusing every call."};
inline constexpr Invariant kFineTuningStartsAfresh{
    "fine-tuning-starts-afresh", "load_weights gives the saved weights, and all else as when new."};
inline constexpr Invariant kTrainingEnds{
    "training-ends", "Once faults stop, a restarted job trains to its last step."};

}  // namespace derail::props
