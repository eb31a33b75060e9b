#pragma once

#include "props/tools/run/causes.h"

namespace derail::props::job {

inline constexpr Cause kSamplesRepeated{
    {"samples-repeated", "One pass over a loader gives each sample once."},
    "Each worker has a copy of an iterable dataset. In __iter__, ask get_worker_info() which "
    "worker "
    "this is, and yield only its share."};
inline constexpr Cause kEpochsRepeat{
    {"epochs-repeat", "A loader that shuffles or augments does so anew in each epoch."},
    "Add the epoch to the shuffle's seed, or seed the shuffle only once."};

}  // namespace derail::props::job
