#pragma once

#include <functional>
#include <utility>

namespace derail {

/// Runs an action on the way out of a scope.
class AtExit {
 public:
  explicit AtExit(std::function<void()> action) : action_(std::move(action)) {}
  AtExit(const AtExit&) = delete;
  ~AtExit() { action_(); }

 private:
  std::function<void()> action_;
};

}  // namespace derail
