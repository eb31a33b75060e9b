#pragma once

#include "props/tools/run/causes.h"

namespace derail::props::job {

inline constexpr Cause kGradientDropped{
    {"gradient-dropped",
     "The gradient of each backward pass, on each rank, reaches the next update."},
    "Call zero_grad only right after the optimizer has updated the weights, and include every "
    "rank's gradient in the reduction."};
inline constexpr Cause kGradientRepeated{
    {"gradient-repeated", "A backward pass contributes to only one update."},
    "Call zero_grad after each step, on the optimizer that has stepped."};
inline constexpr Cause kGradientMisweighted{
    {"gradient-misweighted", "All backward passes of an update count equally in it."},
    "Clip, unscale, divide and reduce gradients once, after the last backward pass of an update. "
    "To weight a micro-batch, scale its loss."};
inline constexpr Cause kRanksDiverge{{"ranks-diverge", "Replicas of a parameter stay equal."},
                                     "Call the model through its wrapper, and leave no_sync before "
                                     "the last forward pass of each update."};
inline constexpr Cause kRanksShareData{
    {"ranks-share-data", "Data-parallel ranks get different samples and different augmentations."},
    "Give the loader a DistributedSampler, or give each rank its own share of a stream."};
inline constexpr Cause kNeverUpdated{
    {"parameter-never-updated", "Every trainable parameter that the loss depends on is updated."},
    "Create the optimizer from the model that you train, after that model is complete, wrapped and "
    "on its device."};
inline constexpr Cause kGradientMisscaled{
    {"gradient-misscaled", "Gradients are unscaled before they are clipped or applied."},
    "Call scaler.unscale_(optimizer) before you clip."};
inline constexpr Cause kTrainsInEvalMode{
    {"trains-in-eval-mode", "Dropout and batch normalization are on in a part that is trained."},
    "Call train() on the model before training: from_pretrained leaves it in eval mode. If you "
    "want no dropout, set its rate to 0."};

}  // namespace derail::props::job
