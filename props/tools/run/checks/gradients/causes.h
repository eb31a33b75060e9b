#pragma once

#include "props/tools/run/causes.h"

namespace derail::props::job {

inline constexpr Cause kGradientDropped{
    {"gradient-dropped", "Each backward of each rank reaches the update that follows it."},
    "Call zero_grad only right after a step that has updated, and give every rank's gradient to "
    "the reduction."};
inline constexpr Cause kGradientRepeated{
    {"gradient-repeated", "A backward reaches only one update."},
    "Call zero_grad after each step, on the optimizer that has stepped."};
inline constexpr Cause kGradientMisweighted{
    {"gradient-misweighted", "The backwards of a window reach its update with the same weight."},
    "Clip, unscale, divide and reduce gradients once, after the window's last backward. To weight "
    "a micro-batch, scale its loss."};
inline constexpr Cause kRanksDiverge{
    {"ranks-diverge", "Replicas of a parameter stay equal."},
    "Call the model through its wrapper, and leave no_sync before a window's last forward."};
inline constexpr Cause kRanksShareData{
    {"ranks-share-data", "Data-parallel ranks get different samples and different augmentations."},
    "Give the loader a DistributedSampler, or give each rank its own share of a stream."};
inline constexpr Cause kNeverUpdated{
    {"parameter-never-updated",
     "A parameter that the loss depends on, and that is meant to train, moves."},
    "Make the optimizer from the model that is trained, once that is complete, wrapped and on its "
    "device."};
inline constexpr Cause kGradientMisscaled{
    {"gradient-misscaled", "A gradient loses its loss scale before it is clipped or applied."},
    "Call scaler.unscale_(optimizer) before you clip."};
inline constexpr Cause kTrainsInEvalMode{
    {"trains-in-eval-mode", "Dropout and batch normalization are on in a part that is trained."},
    "Call train() on the model before training: from_pretrained leaves it in eval mode. If you "
    "want no dropout, set its rate to 0."};

}  // namespace derail::props::job
