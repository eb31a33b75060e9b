#include "model/os/subprocess.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>

#include "model/env/error.h"
#include "model/os/broken_pipes.h"
#include "model/os/exec.h"
#include "model/os/interrupts.h"
#include "model/os/process.h"

namespace derail {
namespace {

Descriptor nonblocking(Descriptor end) {
  ::fcntl(end.get(), F_SETFL, O_NONBLOCK);
  return end;
}

ssize_t write_without_signal(int descriptor, std::string_view bytes) {
  const IgnoreBrokenPipes ignore;
  return ::write(descriptor, bytes.data(), bytes.size());
}

/// Takes at most what a pipe can hold, so that a child which never stops cannot hold up a deadline.
void read_waiting(Descriptor& pipe, std::string& into) {
  std::array<char, 64 << 10> buffer;
  for (int round = 0; round < 16 && pipe.get() >= 0; ++round) {
    const ssize_t count = ::read(pipe.get(), buffer.data(), buffer.size());
    if (count < 0 && (errno == EAGAIN || errno == EINTR)) return;
    if (count <= 0) {
      pipe = Descriptor();
    } else {
      into.append(buffer.data(), count);
    }
  }
}

}  // namespace

Subprocess::Subprocess(const SubprocessOptions& options) {
  const Executable program(options.arguments, options.environment);
  Pipe input;
  Pipe lines;
  Pipe errors;
  const int out = (options.merge_output ? errors : lines).write.get();
  const std::string place = options.directory.empty() ? "" : " in " + options.directory;
  const std::string name = options.arguments[0] + place;
  const std::array standard{input.read.get(), out, errors.write.get()};
  pid_ = options.supervisor
             ? fork_apart(
                   name, [&] { return options.supervisor(program); }, options.directory, standard)
             : spawn_child(name, program, options.directory, standard);
  input_ = nonblocking(std::move(input.write));
  lines_ = nonblocking(std::move(lines.read));
  errors_ = nonblocking(std::move(errors.read));
#ifdef SYS_pidfd_open
  ended_ = Descriptor(static_cast<int>(::syscall(SYS_pidfd_open, pid_, 0)));
#endif
}

Subprocess::~Subprocess() { kill(); }

bool Subprocess::write(std::string_view bytes, Deadline deadline) {
  while (!bytes.empty()) {
    const ssize_t written = write_without_signal(input_.get(), bytes);
    if (written >= 0) {
      bytes.remove_prefix(written);
    } else if (errno != EAGAIN || status_ || !pump(deadline, true)) {
      return false;
    }
  }
  return true;
}

std::optional<std::string> Subprocess::read_line(Deadline deadline) {
  std::size_t searched = 0;
  for (bool may_wait = true;; may_wait = pump(deadline, false)) {
    // A grandchild may hold the pipe open after the child has gone.
    const bool at_end = lines_.get() < 0 || status_.has_value();
    const std::size_t newline = unread_.find('\n', searched);
    if (newline != std::string::npos || (at_end && !unread_.empty())) {
      std::string line = unread_.substr(0, newline);
      unread_.erase(0, line.size() + 1);
      if (line.ends_with('\r')) line.pop_back();
      return line;
    }
    if (at_end || !may_wait) return std::nullopt;
    searched = unread_.size();
  }
}

std::optional<int> Subprocess::wait(Deadline deadline) {
  while (!status_ && pump(deadline, false)) {
  }
  return status_;
}

void Subprocess::kill() {
  if (reaped_) return;
  ::kill(-pid_, SIGKILL);
  ::kill(pid_, SIGKILL);
  const int status = reap_child(pid_);
  reaped_ = true;
  if (!status_) status_ = exit_code_of(status);
}

bool Subprocess::pump(Deadline deadline, bool writing) {
  using std::chrono::milliseconds;
  // Ctrl-C may go to another thread, so look for it now and then.
  const milliseconds longest(ended_.get() >= 0 ? 50 : 1);
  const auto left = std::chrono::ceil<milliseconds>(deadline - std::chrono::steady_clock::now());
  std::array<pollfd, 4> watched{{{lines_.get(), POLLIN, 0},
                                 {errors_.get(), POLLIN, 0},
                                 {ended_.get(), POLLIN, 0},
                                 {writing ? input_.get() : -1, POLLOUT, 0}}};
  ::poll(watched.data(), watched.size(),
         static_cast<int>(std::clamp(left, milliseconds(0), longest).count()));
  // In this order, so that all that an ended child wrote has been read.
  note_exit();
  drain();
  return !interrupted() && std::chrono::steady_clock::now() < deadline;
}

void Subprocess::drain() {
  read_waiting(lines_, unread_);
  read_waiting(errors_, output_);
  if (output_.size() > kMaxOutputBytes) output_.erase(0, output_.size() - kMaxOutputBytes);
  if (unread_.size() > kMaxUnreadBytes) {
    throw Error(fmt::format("process {} printed more than {} MiB that could not be read as lines",
                            pid_, kMaxUnreadBytes >> 20));
  }
}

void Subprocess::note_exit() {
  if (status_) return;
  // Left unreaped, so that the group's id cannot go to another process before kill().
  siginfo_t info{};
  if (::waitid(P_PID, pid_, &info, WEXITED | WNOHANG | WNOWAIT) != 0 || info.si_pid == 0) return;
  status_ = info.si_code == CLD_EXITED ? info.si_status : 128 + info.si_status;
}

}  // namespace derail
