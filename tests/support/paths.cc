#include "tests/support/paths.h"

namespace derail::testing {

std::string source_path(std::string_view relative) {
  return std::string(DERAIL_SOURCE_DIR "/").append(relative);
}

std::string build_path(std::string_view relative) {
  return std::string(DERAIL_BUILD_DIR "/").append(relative);
}

}  // namespace derail::testing
