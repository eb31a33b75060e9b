#pragma once

#include <string_view>
#include <vector>

namespace derail::props::conform {

struct EmbeddedFile {
  std::string_view name;
  std::string_view text;
};

/// The files of props/tools/conform/python, as they were when the program was built.
const std::vector<EmbeddedFile>& embedded_python();

}  // namespace derail::props::conform
