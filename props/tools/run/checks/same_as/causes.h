#pragma once

#include "props/tools/run/causes.h"

namespace derail::props::job {

inline constexpr Cause kUpdateDiffers{
    {"update-differs", "Two forms of a job make the same updates."},
    "Divide the summed loss by the samples or tokens of the whole update, over all micro-batches "
    "and ranks."};

}  // namespace derail::props::job
