#include "sim/strategy/split_mix.h"
#include "sim/strategy/strategies.h"

namespace derail::sim {
namespace {

class RandomStrategy final : public Strategy {
 public:
  explicit RandomStrategy(std::uint64_t seed) : random_(seed), mean_turn_(1U << random_.below(6)) {}

  std::size_t next_task(std::span<const TaskId> runnable, bool first_is_running) override {
    if (first_is_running && random_.below(mean_turn_) != 0) return 0;
    return random_.below(runnable.size());
  }
  std::uint64_t next_value(std::uint64_t bound, ChoiceKind /*kind*/) override {
    return random_.below(bound);
  }

 private:
  SplitMix random_;
  std::uint64_t mean_turn_;
};

}  // namespace

std::unique_ptr<Strategy> random_strategy(std::uint64_t seed) {
  return std::make_unique<RandomStrategy>(seed);
}

}  // namespace derail::sim
