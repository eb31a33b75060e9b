#pragma once

#include <string>
#include <vector>

namespace derail::sim {

/// The folders in which well-known libraries keep what they could make or fetch again, by this
/// process's environment.
std::vector<std::string> cache_folders();

}  // namespace derail::sim
