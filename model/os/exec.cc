#include "model/os/exec.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <string_view>
#include <system_error>

#include "model/env/error.h"

namespace derail {

Executable::Executable(std::vector<std::string> arguments, std::vector<std::string> environment)
    : arguments_(std::move(arguments)), environment_(std::move(environment)) {
  if (arguments_.empty()) throw UsageError("no program to run");
  for (std::string& argument : arguments_) argv_.push_back(argument.data());
  argv_.push_back(nullptr);

  for (std::string& entry : environment_) envp_.push_back(entry.data());
  for (char** inherited = environ; *inherited != nullptr; ++inherited) {
    const std::string_view entry = *inherited;
    const std::string_view prefix = entry.substr(0, entry.find('=') + 1);
    const auto replaces = [&](const std::string& own) { return own.starts_with(prefix); };
    if (std::ranges::none_of(environment_, replaces)) envp_.push_back(*inherited);
  }
  envp_.push_back(nullptr);
}

int Executable::exec() const {
  ::execvpe(argv_[0], argv_.data(), envp_.data());
  return errno;
}

std::string error_text(int error) { return std::generic_category().message(error); }

}  // namespace derail
