#pragma once

#include <memory>

#include "sim/storage/disk.h"

namespace derail::sim {

/// The disk of the object profile: one bucket, whose keys are the paths as written.
std::unique_ptr<Disk> make_object_disk(Scheduler& scheduler);

}  // namespace derail::sim
