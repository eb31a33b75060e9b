#pragma once

#include <string>
#include <string_view>

namespace derail::testing {

/// A real, empty directory that is removed at the end.
class Scratch {
 public:
  Scratch();
  Scratch(const Scratch&) = delete;
  ~Scratch();

  const std::string& path() const { return path_; }
  std::string operator/(std::string_view name) const;
  /// Writes a file in it, with any folders, and returns its path.
  std::string write(std::string_view name, std::string_view bytes) const;

 private:
  std::string path_;
};

std::string file_bytes(const std::string& path);

}  // namespace derail::testing
