#pragma once

#include <optional>
#include <string>

#include "model/checkpoint/foreign/inventory.h"

namespace derail {

/// The file of `inventory` that `path` in `destination` is, or leads to, under whatever name: one
/// of a checkpoint, a pointer file or the eval file. A symlink among those stands for its target
/// too.
std::optional<std::string> file_at_risk(Storage& source, const Inventory& inventory,
                                        Storage& destination, const std::string& path);

}  // namespace derail
