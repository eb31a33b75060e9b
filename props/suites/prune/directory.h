#pragma once

// The model directory of a run: as it is at first, and as the writer adds to it.

#include <map>
#include <string>

#include "props/suites/prune/workload.h"
#include "sim/world.h"

namespace derail::props::prune {

inline constexpr const char* kModelDir = "out";
inline constexpr int kWriterMachine = 0;

/// The bytes of each file and the target of each symlink, by path from kModelDir.
using Listing = std::map<std::string, std::string>;

Listing read_listing(Storage& storage);

/// Of `file` in the checkpoint or folder `name`, from kModelDir.
std::string path_in(const std::string& name, const std::string& file);
std::string link_path(const Workload& workload, const Link& link);

/// Leaves it all durable.
void plant_directory(const Workload& workload, sim::World& world);

/// Makes the writer's saves as the tool would: in place, and with no fsync.
void act_as_writer(const Workload& workload, Storage& storage);

}  // namespace derail::props::prune
