#include "sim/process/linux/tracer.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <cerrno>
#include <csignal>

#include "model/env/error.h"
#include "model/os/descriptor.h"
#include "model/os/process.h"
#include "sim/process/linux/ptrace.h"

namespace derail::sim {
namespace {

struct StartFailure {
  bool in_filter = false;
  int error = 0;
};

/// The child: waits to be traced, since without a tracer the filter would fail its calls.
[[noreturn]] void become(const Executable& program, const sock_fprog& filter, int output,
                         int channel) {
  char go = 0;
  if (::read(channel, &go, 1) != 1) ::_exit(127);
  ::dup2(output, STDOUT_FILENO);
  ::dup2(output, STDERR_FILENO);
  ::signal(SIGPIPE, SIG_DFL);
  StartFailure failure;
  failure.in_filter = ::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
                      ::prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) != 0;
  failure.error = failure.in_filter ? errno : program.exec();
  ::send(channel, &failure, sizeof failure, MSG_NOSIGNAL);
  ::_exit(127);
}

}  // namespace

int Tracer::run(const Executable& program, const std::string& name, std::vector<sock_filter> filter,
                int output) {
  const auto cannot_run = [&](int error) {
    return Error(fmt::format("cannot run {}: {}", name, error_text(error)));
  };
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    throw cannot_run(errno);
  }
  const Descriptor channel(ends[0]);
  const Descriptor childs_end(ends[1]);
  const sock_fprog compiled{static_cast<unsigned short>(filter.size()), filter.data()};
  const pid_t first = fork_child(name, [&]() -> int {
    ::close(channel.get());
    become(program, compiled, output, childs_end.get());
  });
  try {
    start_tracing(first, name);
  } catch (const Error&) {
    ::kill(first, SIGKILL);
    reap_child(first);
    throw;
  }
  {
    const std::scoped_lock lock(mutex_);
    alive_.insert(first);
  }
  ::send(channel.get(), "!", 1, MSG_NOSIGNAL);

  int first_status = 0;
  for (;;) {
    int status = 0;
    const pid_t thread = ::waitpid(-1, &status, __WALL | __WNOTHREAD);
    if (thread < 0 && errno == EINTR) continue;
    if (thread < 0) break;
    if (WIFSTOPPED(status)) {
      on_stop(thread, status);
    } else {
      on_gone(thread);
      if (thread == first && !first_ended_.exchange(true)) {
        first_status = exit_code_of(status);
      }
    }
    admit_waiting();
  }

  StartFailure failure;
  if (::recv(channel.get(), &failure, sizeof failure, MSG_DONTWAIT) <= 0) return first_status;
  if (!failure.in_filter) throw cannot_run(failure.error);
  throw Error(fmt::format("seccomp filters are not allowed here ({}), so {} was not run",
                          error_text(failure.error), name));
}

void Tracer::kill_all() {
  const std::scoped_lock lock(mutex_);
  killing_ = true;
  for (const pid_t thread : alive_) ::kill(thread, SIGKILL);
}

void Tracer::on_stop(pid_t thread, int status) {
  {
    const std::scoped_lock lock(mutex_);
    alive_.insert(thread);
    if (killing_) ::kill(thread, SIGKILL);
  }
  const int signal = WSTOPSIG(status);
  switch (status >> 16) {
    case PTRACE_EVENT_SECCOMP:
      return waiting_.push_back(thread);
    case PTRACE_EVENT_EXEC:
      // A thread that calls exec takes the id of its process, and no exit is reported for either.
      if (const auto former = static_cast<pid_t>(event_message(thread)); former != thread) {
        on_gone(former);
        end_call(thread, std::nullopt);
      }
      return resume(thread);
    case PTRACE_EVENT_STOP:
      if (signal == SIGTRAP) return resume(thread);
      ::ptrace(PTRACE_LISTEN, thread, nullptr, nullptr);
      return;
    case 0:
      if (signal != (SIGTRAP | 0x80)) return resume(thread, signal);
      if (const Registers registers(thread); registers.valid()) {
        end_call(thread, registers.result());
      }
      return resume(thread);
    default:
      return resume(thread);
  }
}

void Tracer::on_gone(pid_t thread) {
  {
    const std::scoped_lock lock(mutex_);
    alive_.erase(thread);
  }
  end_call(thread, std::nullopt);
}

void Tracer::end_call(pid_t thread, std::optional<std::int64_t> result) {
  std::erase(waiting_, thread);
  if (watched_.erase(thread) > 0) watcher_.leave(thread, result);
  if (holder_ == thread) holder_.reset();
}

void Tracer::admit_waiting() {
  while (!holder_ && !waiting_.empty()) {
    const pid_t thread = waiting_.front();
    waiting_.pop_front();
    const auto rule = static_cast<std::uint16_t>(event_message(thread));
    Registers registers(thread);
    if (!registers.valid()) continue;
    const Decision decision = watcher_.enter({thread, rule, registers.arguments()});
    if (decision.kind == Decision::fail) registers.skip_call(-decision.error);
    if (decision.kind == Decision::fail || decision.kind == Decision::let_pass) {
      resume(thread);
      continue;
    }
    watched_.insert(thread);
    if (decision.kind == Decision::watch) holder_ = thread;
    ::ptrace(PTRACE_SYSCALL, thread, nullptr, nullptr);
  }
}

}  // namespace derail::sim
