#pragma once

#include <string>
#include <string_view>

namespace derail {

/// Removes a tree if it is there, also one whose permissions have been taken away.
void remove_tree(const std::string& path);

/// A private, empty directory that is removed at the end.
class TemporaryDirectory {
 public:
  /// Named "derail-<purpose>-" and six random characters, or with no purpose by those alone. Throws
  /// Error.
  explicit TemporaryDirectory(std::string_view purpose, const std::string& parent = usual_parent());
  TemporaryDirectory(const TemporaryDirectory&) = delete;
  ~TemporaryDirectory() { remove_tree(path_); }

  /// $TMPDIR or /tmp, as an absolute path with no symlinks.
  static std::string usual_parent();

  const std::string& path() const { return path_; }
  std::string operator/(std::string_view name) const { return (path_ + "/").append(name); }

 private:
  std::string path_;
};

}  // namespace derail
