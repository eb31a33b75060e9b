#pragma once

// The causes that comparing a run with the uninterrupted one can show. A check may have others.

#include <string_view>

#include "props/harness/invariant.h"

namespace derail::props::job {

/// What can be wrong with a job. Its name is public.
struct Cause {
  Invariant invariant;
  /// What the user can do about it, unless the finding has advice of its own.
  std::string_view advice;
};

inline constexpr Cause kDataDiffers{
    {"resume-data-differs", "A resumed job gets the batches that an uninterrupted one gets."},
    "Save the epoch and the position in it."};
inline constexpr Cause kRngDiffers{
    {"resume-rng-differs", "A resumed job makes the random draws that an uninterrupted one makes."},
    "Save each rank's random state, and restore it last."};
inline constexpr Cause kRateDiffers{
    {"resume-lr-differs", "A resumed job has the learning rates that an uninterrupted one has."},
    "Save the scheduler's state_dict after its step(), and load it after the optimizer's."};
inline constexpr Cause kOptimizerDiffers{
    {"resume-optimizer-differs", "A resumed job turns the same gradients into the same update."},
    "Save and load the state_dict of each optimizer. With a sharded optimizer, each rank needs its "
    "own part."};
inline constexpr Cause kWeightsDiffer{
    {"resume-weights-differ", "A resumed job starts from weights and buffers that were saved."},
    "Save the whole state_dict at full precision, and load it with strict=True on every rank. "
    "Write a checkpoint under a new name, so that a kill cannot mix two."};
inline constexpr Cause kLengthDiffers{
    {"resume-length-differs", "A resumed job makes the updates that are left, and no others."},
    "Count the epochs and steps from the start of training, and save whatever else decides when it "
    "ends, such as the patience of early stopping."};
inline constexpr Cause kRestartFails{
    {"restart-fails", "A job that was stopped can be restarted as it is."},
    "Write each checkpoint under a temporary name in the same directory, wait for all ranks, and "
    "rename it. Never resume from the temporary name."};
inline constexpr Cause kProgressLost{
    {"progress-lost", "A restart resumes from the last save that was finished, or a later one."},
    "Delete an old checkpoint only once the new one is whole."};
inline constexpr Cause kErrorIgnored{
    {"error-ignored", "A job does not train on as if a failed save had worked."},
    "Let the error end the job, or try the save again. After a library's save, check that the "
    "file is there."};
inline constexpr Cause kHang{
    {"hang", "Every rank ends."},
    "Each rank must make the same collective calls. Look for a call under `if rank == 0`, or under "
    "a condition that depends on one rank's data or on the files that it sees."};
inline constexpr Cause kCollectiveMismatch{
    {"collective-mismatch", "All ranks make the same collective calls in the same order."},
    "Make the call on every rank, with the same sizes. Make decisions on one rank and broadcast "
    "them, and give a background thread a process group of its own."};
inline constexpr Cause kUsedBeforeWait{
    {"used-before-wait",
     "The tensors of an asynchronous collective are not used before its wait()."},
    "Keep the handle that async_op=True returns, and call its wait() before you use the tensor."};
inline constexpr Cause kJobFails{
    {"job-fails", "The job works in every order of its ranks and threads."},
    "Put a barrier between one rank's write and another's read, and let only one rank rename or "
    "delete."};
inline constexpr Cause kResultDiffers{
    {"result-differs", "The job gives the same weights in every order of its ranks and threads."},
    "Put a barrier between one rank writing a file and another rank looking for it."};
inline constexpr Cause kNotFinite{
    {"weights-not-finite", "An uninterrupted run leaves no weight NaN or infinite."},
    "Look at the loss and the gradients of that update. If only the tiny job does this, lower its "
    "learning rate, and check that no batch has all its labels masked."};

}  // namespace derail::props::job
