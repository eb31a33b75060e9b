#include <algorithm>
#include <vector>

#include "sim/strategy/split_mix.h"
#include "sim/strategy/strategies.h"

namespace derail::sim {
namespace {

class PctStrategy final : public Strategy {
 public:
  explicit PctStrategy(std::uint64_t seed) : random_(seed) {
    // The paper takes the length of the run as known. Here each run makes a guess.
    const std::uint64_t length = 32U << random_.below(6);
    change_points_.resize(random_.below(6));
    for (std::uint64_t& point : change_points_) point = random_.below(length);
  }

  std::size_t next_task(std::span<const TaskId> runnable, bool first_is_running) override {
    if (first_is_running && std::ranges::count(change_points_, step_++) != 0) {
      priority(runnable.front()) = --lowest_;
    }
    std::size_t best = 0;
    for (std::size_t i = 1; i < runnable.size(); ++i) {
      const std::int64_t contender = priority(runnable[i]);
      if (contender > priority(runnable[best])) best = i;
    }
    return best;
  }
  std::uint64_t next_value(std::uint64_t bound, ChoiceKind /*kind*/) override {
    return random_.below(bound);
  }

 private:
  std::int64_t& priority(TaskId task) {
    while (priorities_.size() <= task) priorities_.push_back(random_.next() >> 1);
    return priorities_[task];
  }

  SplitMix random_;
  std::vector<std::uint64_t> change_points_;
  std::vector<std::int64_t> priorities_;
  std::uint64_t step_ = 0;
  std::int64_t lowest_ = 0;
};

}  // namespace

std::unique_ptr<Strategy> pct_strategy(std::uint64_t seed) {
  return std::make_unique<PctStrategy>(seed);
}

}  // namespace derail::sim
