#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <vector>

#include "sim/job/events.h"

namespace derail::sim::job {

/// In a deadlock, a timeout this long is not waited for. As in sim/job/python/c10d/store.py.
inline constexpr std::chrono::minutes kLongTimeout{5};

/// When the ranks that wait for a collective give up.
class Timeouts {
 public:
  struct Due {
    Gate gate;
    Duration length{}, time{};
  };

  /// The earliest among `waiting`, if any has one.
  std::optional<Due> first(const std::vector<const Gate*>& waiting) const;
  /// `skipped` is time that derail makes up, as for an update, and so does not count.
  void leave_out(Duration skipped, const std::vector<const Gate*>& waiting);
  void gate_opened(const Gate& gate) { left_out_.erase(gate.thread); }

 private:
  std::map<ThreadId, Duration> left_out_;
};

}  // namespace derail::sim::job
