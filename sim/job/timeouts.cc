#include "sim/job/timeouts.h"

namespace derail::sim::job {

std::optional<Timeouts::Due> Timeouts::first(const std::vector<const Gate*>& waiting) const {
  std::optional<Due> first;
  for (const Gate* gate : waiting) {
    const auto* wait = gate->as<WaitForCollective>();
    if (wait == nullptr || !wait->timeout) continue;
    const auto left_out = left_out_.find(gate->thread);
    const Duration time = gate->arrived + *wait->timeout +
                          (left_out == left_out_.end() ? Duration() : left_out->second);
    if (!first || time < first->time) first = {*gate, *wait->timeout, time};
  }
  return first;
}

void Timeouts::leave_out(Duration skipped, const std::vector<const Gate*>& waiting) {
  for (const Gate* gate : waiting) {
    if (gate->as<WaitForCollective>()) left_out_[gate->thread] += skipped;
  }
}

}  // namespace derail::sim::job
