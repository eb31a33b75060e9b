#include <algorithm>

#include "sim/strategy/split_mix.h"
#include "sim/strategy/strategies.h"

namespace derail::sim {
namespace {

class ReplayStrategy final : public Strategy {
 public:
  explicit ReplayStrategy(Recording recording) : answers_(std::move(recording.answers)) {}

  std::size_t next_task(std::span<const TaskId> runnable, bool /*first_is_running*/) override {
    return next_value(runnable.size(), ChoiceKind::outcome);
  }
  std::uint64_t next_value(std::uint64_t bound, ChoiceKind /*kind*/) override {
    std::uint64_t answer = 0;
    for (; next_ < answers_.size() && answers_[next_].first <= asked_; ++next_) {
      answer = answers_[next_].second;
    }
    ++asked_;
    return answer < bound ? answer : 0;
  }

 private:
  std::vector<std::pair<std::uint64_t, std::uint64_t>> answers_;
  std::size_t next_ = 0;
  std::uint64_t asked_ = 0;
};

}  // namespace

std::unique_ptr<Strategy> replay_strategy(Recording recording) {
  return std::make_unique<ReplayStrategy>(std::move(recording));
}

Recording shifted(Recording recording, std::uint64_t seed) {
  SplitMix random(seed);
  const std::uint64_t reach = 2U << random.below(5);
  std::int64_t shift = 0;
  for (auto& [question, answer] : recording.answers) {
    if (random.below(recording.answers.size()) < 2) {
      shift += static_cast<std::int64_t>(random.below(2 * reach + 1) - reach);
    }
    question = std::max<std::int64_t>(0, static_cast<std::int64_t>(question) + shift);
  }
  std::ranges::sort(recording.answers);
  return recording;
}

void shrink_recording(const std::function<Recording()>& current,
                      const std::function<void(Recording)>& attempt) {
  for (auto length = std::ssize(current().answers); length > 0; length /= 2) {
    // From the end, where a cut leaves the questions before it in place.
    for (auto end = std::ssize(current().answers); end > 0;) {
      const auto start = end - std::min(end, length);
      Recording fewer = current();
      fewer.answers.erase(fewer.answers.begin() + start, fewer.answers.begin() + end);
      attempt(std::move(fewer));
      end = std::min(start, std::ssize(current().answers));
    }
  }
}

}  // namespace derail::sim
