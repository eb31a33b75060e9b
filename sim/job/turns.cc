#include "sim/job/turns.h"

#include <algorithm>

namespace derail::sim::job {
namespace {

/// A thread that polls without sleeping must not starve the one that it waits for.
constexpr int kLongestStreak = 200;

/// Whether what it gives depends on how far other ranks have come.
bool depends_on_order(const Gate& gate) {
  const auto* wait = gate.as<WaitForCollective>();
  return gate.as<FileCall>() || gate.as<UseStore>() || (wait != nullptr && wait->polls_for);
}

}  // namespace

bool are_independent(const std::vector<const Gate*>& gates) {
  return std::ranges::all_of(gates, [](const Gate* gate) {
    return gate->is_main && !depends_on_order(*gate) &&
           (gate->as<StartCollective>() || gate->as<WaitForCollective>() ||
            gate->as<StartUpdate>());
  });
}

const Gate& Turns::next(std::vector<const Gate*> ready, const std::vector<std::int64_t>& progress) {
  const Gate* first = nullptr;
  for (const Gate* gate : ready) {
    if (gate->as<StartThread>() || gate->as<RefusedConnection>()) return *gate;
    const bool is_alone = std::ranges::equal_range(ready, gate->rank, {}, &Gate::rank).size() == 1;
    if (is_alone && !depends_on_order(*gate) &&
        (!first || progress[gate->rank] < progress[first->rank])) {
      first = gate;
    }
  }
  return first != nullptr ? *first : choose(std::move(ready));
}

const Gate& Turns::choose(std::vector<const Gate*> ready) {
  const auto is_running = [&](const Gate* gate) { return gate->thread == running_; };
  if (streak_ >= kLongestStreak && ready.size() > 1) std::erase_if(ready, is_running);
  // In the plainest order a background save ends before training goes on.
  std::ranges::stable_sort(
      ready, {}, [&](const Gate* gate) { return std::pair(gate->is_main, !is_running(gate)); });
  std::vector<TaskId> tasks;
  tasks.reserve(ready.size());
  for (const Gate* gate : ready) {
    tasks.push_back(tasks_.try_emplace(gate->thread, tasks_.size()).first->second);
  }
  const Gate& chosen = *ready[choices_.pick_task(tasks, is_running(ready[0]))];
  const auto* file = chosen.as<FileCall>();
  streak_ = is_running(&chosen) && !(file && file->changes) ? streak_ + 1 : 0;
  running_ = chosen.thread;
  return chosen;
}

}  // namespace derail::sim::job
