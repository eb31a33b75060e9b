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
#include "sim/process/linux/landlock.h"
#include "sim/process/linux/ptrace.h"

namespace derail::sim {
namespace {

struct StartFailure {
  bool in_filter = false;
  int error = 0;
};

bool load_filter(const std::vector<sock_filter>& filter) {
  const sock_fprog compiled{static_cast<unsigned short>(filter.size()),
                            const_cast<sock_filter*>(filter.data())};
  return filter.empty() || ::prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &compiled) == 0;
}

/// The child: waits to be traced, since without a tracer the filter would fail its calls.
[[noreturn]] void become(const Executable& program, const TraceOptions& options,
                         const std::optional<WriteFence>& fence, int channel) {
  char go = 0;
  if (::read(channel, &go, 1) != 1) ::_exit(127);
  if (options.output) {
    ::dup2(*options.output, STDOUT_FILENO);
    ::dup2(*options.output, STDERR_FILENO);
  }
  ::signal(SIGPIPE, SIG_DFL);
  StartFailure failure;
  failure.in_filter = ::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
                      (fence && !load_filter(isolation_filter())) || !load_filter(options.filter);
  if (fence && !failure.in_filter) fence->raise();
  failure.error = failure.in_filter ? errno : program.exec();
  ::send(channel, &failure, sizeof failure, MSG_NOSIGNAL);
  ::_exit(127);
}

}  // namespace

Tracer::Tracer(CallWatcher* watcher, const Isolation* isolation)
    : watcher_(watcher), isolation_(isolation), isolator_(nullptr) {
  if (isolation == nullptr || isolation->allows_network) return;
  isolator_ = Isolator([this] {
    const std::scoped_lock lock(mutex_);
    return std::vector(alive_.begin(), alive_.end());
  });
}

int Tracer::run(const Executable& program, const std::string& name, const TraceOptions& options) {
  const auto cannot_run = [&](int error) {
    return Error(fmt::format("cannot run {}: {}", name, error_text(error)));
  };
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    throw cannot_run(errno);
  }
  const Descriptor channel(ends[0]);
  const Descriptor childs_end(ends[1]);
  std::optional<WriteFence> fence;
  if (isolation_ != nullptr) {
    // Built here, since the child must not allocate.
    isolation_filter();
    fence.emplace(isolation_->writable);
  }
  const pid_t first = fork_child(name, [&]() -> int {
    ::close(channel.get());
    become(program, options, fence, childs_end.get());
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

  if (options.stands_in) {
    const Descriptor nothing(::open("/dev/null", O_RDWR | O_CLOEXEC));
    for (const int own : {STDIN_FILENO, STDOUT_FILENO}) ::dup2(nothing.get(), own);
  }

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
        if (options.stands_in) kill_all();
      }
    }
    admit_waiting();
  }

  if (failure_) std::rethrow_exception(failure_);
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
      rewritten_.erase(thread);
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
  if (const auto original = rewritten_.extract(thread); original && result) {
    undo_rewrite(original.mapped());
  }
  if (watched_.erase(thread) > 0) watcher_->leave(thread, result);
  if (holder_ == thread) holder_.reset();
}

std::optional<Stop> Tracer::isolate(const Stop& stop) {
  FileView& view = isolation_->view_of(stop.thread);
  std::optional<InspectedCall> access = isolator_.inspect(stop, view);
  if (!access) return stop;
  if (access->first && access->first->path == kReleasePath) {
    apply_rewrite(stop, {.answer = 0});
    ::ptrace(PTRACE_DETACH, stop.thread, nullptr, nullptr);
    on_gone(stop.thread);
    return std::nullopt;
  }
  if (access->refusal && !access->refusal->text.empty()) {
    isolation_->on_refused_connection(stop.thread, access->refusal->text);
  }
  const Rewrite rewrite = isolator_.prepare(stop, view, std::move(*access));
  const std::optional<Stop> changed = apply_rewrite(stop, rewrite);
  if (!changed) resume(stop.thread);
  if (changed && rewrite.changes_call()) rewritten_[stop.thread] = stop;
  return changed;
}

void Tracer::admit_waiting() {
  while (!holder_ && !waiting_.empty()) {
    const pid_t thread = waiting_.front();
    waiting_.pop_front();
    std::optional<Stop> stop = read_stop(thread);
    try {
      if (stop && isolation_ != nullptr) stop = isolate(*stop);
    } catch (const Error&) {
      failure_ = std::current_exception();
      kill_all();
      continue;
    }
    if (!stop) continue;
    const Decision decision = stop->rule == kIsolationRule ? Decision() : watcher_->enter(*stop);
    if (decision.kind == Decision::fail) Registers(thread).skip_call(-decision.error);
    const bool watches = decision.kind != Decision::fail && decision.kind != Decision::let_pass;
    if (watches) watched_.insert(thread);
    if (decision.kind == Decision::watch) holder_ = thread;
    ::ptrace(watches || rewritten_.contains(thread) ? PTRACE_SYSCALL : PTRACE_CONT, thread, nullptr,
             nullptr);
  }
}

}  // namespace derail::sim
