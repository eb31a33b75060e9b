#pragma once

#include <span>
#include <string>
#include <vector>

#include "sim/script/address.h"
#include "sim/storage/posix_model.h"

namespace derail::sim {

/// Each entry of `model.unsynced()` as a call, such as "write", with the path that it had then.
std::vector<Point> name_unsynced(const PosixModel& model);

/// A few lines, such as "3 earlier changes" and "write run/a (2 times)".
std::vector<std::string> list_changes(std::span<const Point> changes);

}  // namespace derail::sim
