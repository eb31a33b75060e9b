#include "sim/choices.h"

#include "sim/strategy/split_mix.h"

namespace derail::sim {

std::size_t Choices::pick_task(std::span<const TaskId> runnable, bool first_is_running) {
  if (runnable.size() == 1) return 0;
  return record(runnable.size(), strategy_->next_task(runnable, first_is_running));
}

std::uint64_t Choices::pick(std::uint64_t bound, ChoiceKind kind) {
  if (bound <= 1) return 0;
  return record(bound, strategy_->next_value(bound, kind));
}

std::uint64_t Choices::record(std::uint64_t bound, std::uint64_t answer) {
  if (answer != 0) recording_.answers.emplace_back(asked_, answer);
  recording_.questions = mix_seeds(recording_.questions, bound);
  ++asked_;
  return answer;
}

}  // namespace derail::sim
