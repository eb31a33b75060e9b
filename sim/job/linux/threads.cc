#include "sim/job/linux/threads.h"

#include <fmt/format.h>
#include <sys/ptrace.h>
#include <sys/wait.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>

#include "model/env/error.h"
#include "sim/process/linux/ptrace.h"
#include "sim/process/linux/tracee.h"

namespace derail::sim::job {
namespace {

using namespace std::chrono_literals;

constexpr std::chrono::microseconds kShortestPause = 100us;
constexpr std::chrono::microseconds kLongestPause = 2ms;

sigset_t child_signal() {
  sigset_t set;
  sigemptyset(&set);
  sigaddset(&set, SIGCHLD);
  return set;
}

}  // namespace

Threads::Threads(Listener listener) : listener_(std::move(listener)) {
  const sigset_t set = child_signal();
  ::pthread_sigmask(SIG_BLOCK, &set, &mask_before_);
}

Threads::~Threads() {
  listener_ = {[](const Stop&) {}, [](pid_t, int) {}};
  watched_.clear();
  for (const auto& [id, thread] : threads_) kill_rank(thread.rank);
  while (!threads_.empty()) await(10ms);
  // A parent that is killed as it forks never tells of its child.
  for (const auto& [id, status] : early_) {
    if (WIFSTOPPED(status) && ::kill(id, SIGKILL) == 0) ::waitpid(id, nullptr, __WALL);
  }
  ::pthread_sigmask(SIG_SETMASK, &mask_before_, nullptr);
}

void Threads::adopt(pid_t process, int rank) {
  start_tracing(process, "the job");
  threads_[process] = {rank, started_++};
}

bool Threads::settle(std::chrono::milliseconds limit) {
  const auto deadline = std::chrono::steady_clock::now() + limit;
  for (auto pause = kShortestPause; std::chrono::steady_clock::now() < deadline;) {
    // A thread that was just let go mostly stops again soon, and a look at /proc costs more.
    if (std::exchange(let_go_, false) && await(kLongestPause)) continue;
    drain();
    // One look is not enough: a thread may wake one that was looked at, and then fall asleep.
    const std::optional<std::uint64_t> switches = switches_if_asleep();
    if (!switches) {
      pause = await(pause) ? kShortestPause : std::min(2 * pause, kLongestPause);
    } else if (switches == switches_if_asleep() && !drain()) {
      return true;
    }
  }
  return false;
}

std::optional<std::uint64_t> Threads::switches_if_asleep() const {
  std::uint64_t switches = 0;
  for (const auto& [id, thread] : threads_) {
    if (thread.held) continue;
    const std::string status = Tracee(id).proc_text("status");
    const auto field = [&](std::string_view label) {
      const std::size_t at = status.find(label);
      return at == std::string::npos ? "" : status.c_str() + at + label.size();
    };
    const char state = *field("\nState:\t");
    // A main thread that has ended is a zombie until the others have too.
    const bool asleep =
        state == 'S' || state == 'T' || state == 'Z' || (state == 'D' && thread.vforked);
    if (!asleep || std::ranges::count(killed_ranks_, thread.rank) > 0) return std::nullopt;
    switches += std::strtoull(field("\nvoluntary_ctxt_switches:\t"), nullptr, 10);
  }
  return switches;
}

bool Threads::await(std::chrono::microseconds limit) {
  if (drain()) return true;
  const sigset_t set = child_signal();
  const timespec timeout{limit / 1s, (limit % 1s).count() * 1000};
  ::sigtimedwait(&set, nullptr, &timeout);
  return drain();
}

bool Threads::drain() {
  bool any = false;
  int status = 0;
  for (pid_t id = 0; (id = ::waitpid(-1, &status, __WALL | __WNOTHREAD | WNOHANG)) > 0;) {
    any = true;
    if (!threads_.contains(id)) {
      early_[id] = status;
    } else if (WIFSTOPPED(status)) {
      on_stop(id, status);
    } else {
      listener_.on_end(id, status);
      threads_.erase(id);
      watched_.erase(id);
    }
  }
  return any;
}

void Threads::on_stop(pid_t thread, int status) {
  const int signal = WSTOPSIG(status);
  threads_[thread].vforked = status >> 16 == PTRACE_EVENT_VFORK;
  switch (status >> 16) {
    case PTRACE_EVENT_SECCOMP: {
      const std::optional<Stop> stop = read_stop(thread);
      if (!stop || std::ranges::count(killed_ranks_, threads_[thread].rank) > 0) return;
      threads_[thread].held = true;
      return listener_.on_call(*stop);
    }
    case PTRACE_EVENT_FORK:
    case PTRACE_EVENT_VFORK:
    case PTRACE_EVENT_CLONE:
      on_child(thread);
      return resume(thread);
    case PTRACE_EVENT_EXEC:
      // A thread that calls exec takes the id of its process, and no end is reported for either.
      if (const auto former = static_cast<pid_t>(event_message(thread)); former != thread) {
        threads_.erase(former);
        watched_.erase(former);
      }
      watched_.erase(thread);
      return resume(thread);
    case 0:
      let_go_ = true;
      if (signal != (SIGTRAP | 0x80)) return resume(thread, signal);
      if (const auto watched = watched_.extract(thread)) {
        const auto& [original, on_return] = watched.mapped();
        if (original) undo_rewrite(*original);
        if (const Registers registers(thread); on_return && registers.valid()) {
          on_return(registers.result());
        }
      }
      return resume(thread);
    default:
      return resume(thread);
  }
}

void Threads::on_child(pid_t parent) {
  const auto child = static_cast<pid_t>(event_message(parent));
  const auto early = early_.extract(child);
  if (child == 0 || (early && !WIFSTOPPED(early.mapped()))) return;
  const int rank = threads_[parent].rank;
  threads_[child] = {rank, started_++};
  if (std::ranges::count(killed_ranks_, rank) > 0) ::kill(child, SIGKILL);
  if (early) resume(child);
}

void Threads::let_go(pid_t thread) {
  let_go_ = true;
  threads_[thread].held = false;
  ::ptrace(watched_.contains(thread) ? PTRACE_SYSCALL : PTRACE_CONT, thread, nullptr, nullptr);
}

void Threads::pass(const Stop& stop, const Rewrite& rewrite,
                   std::function<void(std::int64_t)> on_return) {
  if (!apply_rewrite(stop, rewrite)) {
    if (on_return) on_return(rewrite.answer.value_or(-EFAULT));
  } else if (rewrite.changes_call() || on_return) {
    watched_[stop.thread] = {rewrite.changes_call() ? std::optional(stop) : std::nullopt,
                             std::move(on_return)};
  }
  let_go(stop.thread);
}

void Threads::answer(pid_t thread, std::int64_t result) {
  Registers(thread).skip_call(result);
  let_go(thread);
}

void Threads::kill_rank(int rank) {
  if (std::ranges::count(killed_ranks_, rank) > 0) return;
  killed_ranks_.push_back(rank);
  for (auto& [id, thread] : threads_) {
    if (thread.rank != rank) continue;
    ::kill(id, SIGKILL);
    thread.held = false;
  }
}

}  // namespace derail::sim::job
