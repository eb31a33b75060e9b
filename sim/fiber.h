#pragma once

#include <ucontext.h>

#include <functional>

namespace derail::sim {

/// A stack that takes turns with others on one thread, at a fraction of the cost of a thread.
class Fiber {
 public:
  /// Stands for the stack that first switches away from it.
  Fiber() = default;
  Fiber(const Fiber&) = delete;

  /// A pooled fiber of this thread. `job` starts at the first switch to it, and returns the fiber
  /// that is to go on after it.
  static Fiber& reserve(std::function<Fiber&()> job);
  /// Call it on the fiber that is running. Returns once another switches back to it.
  void switch_to(Fiber& next);

 private:
  static void serve();

  ucontext_t context_{};
  std::function<Fiber&()> job_;
};

}  // namespace derail::sim
