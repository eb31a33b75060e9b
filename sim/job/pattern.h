#pragma once

#include <string>
#include <string_view>

namespace derail::sim::job {

/// The same for names that differ only in their numbers, hexadecimal ones too, or in the random
/// part of a temporary name: "checkpoint-N/model.pt".
std::string name_pattern(std::string_view name);

}  // namespace derail::sim::job
