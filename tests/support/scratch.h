#pragma once

#include <string>
#include <string_view>

#include "model/os/temporary_directory.h"

namespace derail::testing {

class Scratch : public TemporaryDirectory {
 public:
  Scratch() : TemporaryDirectory("test") {}
  /// Writes a file in it, with any folders, and returns its path.
  std::string write(std::string_view name, std::string_view bytes) const;
};

std::string file_bytes(const std::string& path);

}  // namespace derail::testing
