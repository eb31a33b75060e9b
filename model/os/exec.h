#pragma once

#include <string>
#include <vector>

namespace derail {

/// A program with its arguments and environment, laid out before a fork so that the child need not
/// allocate.
class Executable {
 public:
  /// Each of `environment` is "NAME=value", and adds to or replaces this process's own.
  Executable(std::vector<std::string> arguments, std::vector<std::string> environment);
  Executable(const Executable&) = delete;

  /// Replaces this process, looking the program up in PATH. Returns errno if it cannot.
  int exec() const;

 private:
  std::vector<std::string> arguments_;
  std::vector<std::string> environment_;
  std::vector<char*> argv_;
  std::vector<char*> envp_;
};

/// What `error`, an errno value, means. Thread-safe.
std::string error_text(int error);

}  // namespace derail
