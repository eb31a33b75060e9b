#pragma once

#include <string>
#include <string_view>

namespace derail::testing {

/// A path in the checkout, as "fixtures/deepspeed-loops.json".
std::string source_path(std::string_view relative);
/// A path in the build folder, as "derail".
std::string build_path(std::string_view relative);

}  // namespace derail::testing
