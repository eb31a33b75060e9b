#pragma once

// Runs numbered items in child processes. Processes, because a crash or a hang in the code under
// test must not take the search with it, and because LibTorch and RapidCheck keep global state.

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "model/text/json.h"

namespace derail::props {

/// What a child can do while it works on an item.
class Worker {
 public:
  virtual ~Worker() = default;
  /// Shows that the child is not hung, and says whether it should go on.
  virtual bool keep_going() = 0;
  /// Gives the parent a message.
  virtual void send(const Json& message) = 0;
};

struct WorkPlan {
  std::uint64_t items = 0;
  int jobs = 1;
  std::optional<std::chrono::milliseconds> time_limit;
  /// A child that goes this long without Worker::keep_going is killed.
  std::chrono::milliseconds hang_after{120'000};

  /// In a child, before its first item.
  std::function<void()> prepare;
  /// In a child. A UsageError from it ends all work, and is thrown again in the parent.
  std::function<void(std::uint64_t item, Worker& worker)> work;
  /// In a child, a few times a second and before it ends: the time to send what has piled up.
  std::function<void(Worker& worker)> flush;

  /// In the parent. Return false to have the children stop.
  std::function<bool(const Json& message)> on_message;
  /// In the parent: the child on `item` crashed or hung, and another takes its place. Return false
  /// to have the children stop.
  std::function<bool(std::uint64_t item, const std::string& how)> on_lost;
};

/// Returns when the items are done, time is up or the user interrupts, with no child left.
void run_in_workers(const WorkPlan& plan);

}  // namespace derail::props
