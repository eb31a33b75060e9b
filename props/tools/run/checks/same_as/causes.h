#pragma once

#include "props/tools/run/causes.h"

namespace derail::props::job {

inline constexpr Cause kUpdateDiffers{
    {"update-differs",
     "A job makes the same updates however its batch is split among micro-batches and ranks."},
    "Divide the summed loss by the samples or tokens of the whole update, over all micro-batches "
    "and ranks."};

}  // namespace derail::props::job
