#include "sim/process/paths.h"

#include <filesystem>

namespace derail::sim {

std::string canonical_path(const std::string& path) {
  namespace fs = std::filesystem;
  std::error_code error;
  std::string whole = fs::weakly_canonical(fs::absolute(path), error);
  if (error) whole = fs::absolute(path).lexically_normal();
  if (whole.size() > 1 && whole.ends_with('/')) whole.pop_back();
  return whole;
}

}  // namespace derail::sim
