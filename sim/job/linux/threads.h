#pragma once

#include <signal.h>  // NOLINT(modernize-deprecated-headers): for sigset_t
#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "sim/process/linux/rewrite.h"

namespace derail::sim::job {

/// The threads of a job under ptrace: those of its ranks, and of all that they start. Only the
/// thread that made it may use it, and that thread's other children must not end meanwhile.
class Threads {
 public:
  struct Thread {
    int rank = 0;
    /// In the order of their creation.
    std::uint64_t order = 0;
    bool held = false;
    /// It may be waiting for its child to start a program, which looks like waiting for a disk.
    bool vforked = false;
  };
  struct Listener {
    /// A thread has stopped before a call, and is held until pass() or answer().
    std::function<void(const Stop&)> on_call;
    std::function<void(pid_t thread, int wait_status)> on_end;
  };

  explicit Threads(Listener listener);
  Threads(const Threads&) = delete;
  /// Kills them all, and waits.
  ~Threads();

  /// Throws Error.
  void adopt(pid_t process, int rank);
  const std::map<pid_t, Thread>& all() const { return threads_; }

  /// Handles events until each thread is held or asleep. False if that takes over `limit`.
  bool settle(std::chrono::milliseconds limit);
  /// Waits up to `limit` for an event, and says whether one came.
  bool await(std::chrono::microseconds limit);

  /// Lets a held thread make its call, as `rewrite` has it. `on_return` gets the result before the
  /// thread goes on.
  void pass(const Stop& stop, const Rewrite& rewrite,
            std::function<void(std::int64_t)> on_return = nullptr);
  /// Lets it go on as if the call had given `result`.
  void answer(pid_t thread, std::int64_t result);
  void kill_rank(int rank);

 private:
  struct Watched {
    /// Set if the call has been changed.
    std::optional<Stop> original;
    std::function<void(std::int64_t)> on_return;
  };

  bool drain();
  void let_go(pid_t thread);
  void on_stop(pid_t thread, int status);
  void on_child(pid_t parent);
  /// How often the threads that are not held have been switched out; nothing if one is awake.
  std::optional<std::uint64_t> switches_if_asleep() const;

  Listener listener_;
  std::map<pid_t, Thread> threads_;
  std::map<pid_t, Watched> watched_;
  /// The status of each that stopped or ended before its parent had told of it.
  std::map<pid_t, int> early_;
  std::vector<int> killed_ranks_;
  std::uint64_t started_ = 0;
  bool let_go_ = false;
  sigset_t mask_before_{};
};

}  // namespace derail::sim::job
