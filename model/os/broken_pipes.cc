#include "model/os/broken_pipes.h"

#include <cerrno>

namespace derail {
namespace {

sigset_t only_sigpipe() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGPIPE);
  return signals;
}

}  // namespace

IgnoreBrokenPipes::IgnoreBrokenPipes() {
  const sigset_t signals = only_sigpipe();
  ::pthread_sigmask(SIG_BLOCK, &signals, &blocked_before_);
}

IgnoreBrokenPipes::~IgnoreBrokenPipes() {
  const int error = errno;
  const sigset_t signals = only_sigpipe();
  const timespec no_wait{};
  ::sigtimedwait(&signals, nullptr, &no_wait);
  ::pthread_sigmask(SIG_SETMASK, &blocked_before_, nullptr);
  errno = error;
}

}  // namespace derail
