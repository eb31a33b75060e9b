#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "sim/scheduler.h"

namespace derail::sim {

struct Scheduler::SimTask {
  static constexpr std::size_t kNotRunnable = -1;

  TaskId id = 0;
  ProcessId process = 0;
  std::string name;
  std::function<void()> body;
  /// It has one of these.
  Baton* baton = nullptr;
  Fiber* fiber = nullptr;
  std::string activity;
  /// Its name, then its path.
  std::string last_call;
  CallGroup last_group = CallGroup::task;
  /// Empty unless it is blocked.
  std::string_view waiting_for;
  std::size_t runnable_at = kNotRunnable;
  std::vector<TaskId> joiners;
  bool dead = false;
  bool finished = false;
  /// These two are kept only under a director.
  bool last_call_changed_storage = false;
  bool has_just_timed_out = false;
};

}  // namespace derail::sim
