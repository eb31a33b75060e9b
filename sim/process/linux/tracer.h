#pragma once

// Runs a program under ptrace, stopping it only at the calls that a seccomp filter picks.

#include <linux/filter.h>
#include <sys/types.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <deque>
#include <mutex>
#include <optional>
#include <set>
#include <vector>

#include "model/os/exec.h"

namespace derail::sim {

/// A thread that is about to make a call.
struct Stop {
  pid_t thread = 0;
  /// What the filter returned with its verdict.
  std::uint16_t rule = 0;
  std::array<std::uint64_t, 6> arguments{};
};

struct Decision {
  enum Kind : std::uint8_t {
    let_pass,
    /// Other threads wait at their next stop until this call returns, which gives all watched calls
    /// one order, and keeps files still while they are looked at.
    watch,
    /// For a call that may itself wait for another thread.
    watch_alongside,
    fail,
  };
  Kind kind = let_pass;
  int error = 0;
};

/// Its calls do not throw.
class CallWatcher {
 public:
  virtual ~CallWatcher() = default;
  virtual Decision enter(const Stop& stop) = 0;
  /// The end of a watched call. `result` is negative for an errno, and absent if the thread died.
  virtual void leave(pid_t thread, std::optional<std::int64_t> result) = 0;
};

class Tracer {
 public:
  explicit Tracer(CallWatcher& watcher) : watcher_(watcher) {}

  /// Starts `program` with `output` as its stdout and stderr, and returns its status once it and
  /// all that it started have ended. Call it on a thread that has no other children. Throws Error.
  int run(const Executable& program, const std::string& name, std::vector<sock_filter> filter,
          int output);

  /// These two are for other threads.
  bool first_process_ended() const { return first_ended_; }
  void kill_all();

 private:
  void on_stop(pid_t thread, int status);
  void on_gone(pid_t thread);
  void admit_waiting();
  void end_call(pid_t thread, std::optional<std::int64_t> result);

  CallWatcher& watcher_;
  std::deque<pid_t> waiting_;
  std::set<pid_t> watched_;
  std::optional<pid_t> holder_;
  std::atomic<bool> first_ended_ = false;

  std::mutex mutex_;
  std::set<pid_t> alive_;
  bool killing_ = false;
};

}  // namespace derail::sim
