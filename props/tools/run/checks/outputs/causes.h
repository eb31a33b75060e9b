#pragma once

#include "props/tools/run/causes.h"

namespace derail::props::job {

inline constexpr Cause kModelIncomplete{
    {"saved-model-incomplete", "The final saved model has every parameter that the job trained."},
    "Save every parameter that the optimizer holds. Check whether the state_dict is filtered, or a "
    "module is not registered in the model."};
inline constexpr Cause kModelUntrained{
    {"saved-model-untrained", "The final saved model has the trained weights."},
    "Take the state_dict after training, from the model that the optimizer updates, and not from a "
    "copy that was made before."};
inline constexpr Cause kSnapshotNotCopied{
    {"snapshot-not-copied",
     "A state_dict that is kept for later still has the weights from when it was taken."},
    "A state_dict shares its tensors with the model. Keep copy.deepcopy(model.state_dict())."};
inline constexpr Cause kNeverSaved{
    {"checkpoint-never-saved", "A checkpoint refers only to checkpoints that the job wrote."},
    "Save at every step that can become the best, or name only a step that was saved."};

}  // namespace derail::props::job
