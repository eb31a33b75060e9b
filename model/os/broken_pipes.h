#pragma once

#include <csignal>

namespace derail {

/// While one lives, this thread's writes to a closed pipe or socket fail with EPIPE, and raise no
/// SIGPIPE. For a thread that is started meanwhile, that holds for good.
class IgnoreBrokenPipes {
 public:
  IgnoreBrokenPipes();
  IgnoreBrokenPipes(const IgnoreBrokenPipes&) = delete;
  /// Leaves errno as it is.
  ~IgnoreBrokenPipes();

 private:
  sigset_t blocked_before_{};
};

}  // namespace derail
