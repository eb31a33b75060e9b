#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>

namespace derail {

using Duration = std::chrono::nanoseconds;

/// A running task. Destroying the handle waits for the task to end.
class Task {
 public:
  virtual ~Task() = default;
};

/// A mutex with one condition. Hold it with std::unique_lock or std::lock_guard.
class Monitor {
 public:
  virtual ~Monitor() = default;
  virtual void lock() noexcept = 0;
  virtual void unlock() noexcept = 0;
  /// Releases the lock until notified. May wake for no reason. The lock is held again on the way
  /// out, also when this throws.
  virtual void wait() = 0;
  virtual void notify_all() noexcept = 0;
};

/// Threads, locks, time and entropy. Thread-safe.
///
/// Monitor::wait, sleep, and every call to storage or peers may throw something that is no Error
/// to stop the calling task. Let it pass, except in a destructor.
class Tasks {
 public:
  virtual ~Tasks() = default;
  /// An Error must not leave `body`.
  virtual std::unique_ptr<Task> spawn(std::string name, std::function<void()> body) = 0;
  virtual std::unique_ptr<Monitor> make_monitor() = 0;
  /// Monotonic time since some fixed moment.
  virtual Duration now() = 0;
  virtual void sleep(Duration duration) = 0;
  /// A number that no other call, in any process, returns.
  virtual std::uint64_t unique_id() = 0;
};

}  // namespace derail
