#include "tests/support/scratch.h"

#include <filesystem>
#include <fstream>
#include <sstream>
#include <stdexcept>

namespace derail::testing {

std::string Scratch::write(std::string_view name, std::string_view bytes) const {
  const std::filesystem::path file = *this / name;
  std::filesystem::create_directories(file.parent_path());
  std::ofstream(file, std::ios::binary) << bytes;
  return file;
}

std::string file_bytes(const std::string& path) {
  const std::ifstream file(path, std::ios::binary);
  if (!file) throw std::runtime_error("cannot read " + path);
  std::ostringstream bytes;
  bytes << file.rdbuf();
  return bytes.str();
}

}  // namespace derail::testing
