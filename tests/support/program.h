#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "tests/support/scratch.h"

namespace derail::testing {

struct Finished {
  /// The exit status, or 128 plus the signal that ended it.
  int status = 0;
  std::string out;
  std::string err;
};

/// A child in a process group of its own, which is killed if the test ends first.
class Program {
 public:
  /// Each of `environment` is "NAME=value", and adds to the test's own.
  explicit Program(const std::vector<std::string>& arguments,
                   const std::vector<std::string>& environment = {});
  ~Program();

  pid_t pid() const { return pid_; }
  std::string out_so_far() const;
  std::string err_so_far() const;
  Finished wait();

 private:
  Scratch output_;
  pid_t pid_ = -1;
  bool waited_ = false;
};

/// Runs the derail program of this build to its end.
Finished run_derail(std::vector<std::string> arguments,
                    const std::vector<std::string>& environment = {});

}  // namespace derail::testing
