#include "sim/strategy/exhaustive.h"

#include <cassert>

namespace derail::sim {

class ExhaustiveWalk::Walker final : public Strategy {
 public:
  Walker(std::vector<Branch>& path, int bound)
      : path_(path), preemptions_left_(bound), outcomes_left_(bound) {}

  std::size_t next_task(std::span<const TaskId> runnable, bool first_is_running) override {
    return first_is_running ? spend(preemptions_left_, runnable.size()) : branch(runnable.size());
  }
  std::uint64_t next_value(std::uint64_t bound, ChoiceKind kind) override {
    return kind == ChoiceKind::outcome ? spend(outcomes_left_, bound) : 0;
  }

 private:
  std::uint64_t spend(int& budget, std::uint64_t count) {
    if (budget == 0) return 0;
    const std::uint64_t answer = branch(count);
    if (answer != 0) --budget;
    return answer;
  }
  std::uint64_t branch(std::uint64_t count) {
    if (depth_ == path_.size()) path_.push_back({0, count});
    assert(path_[depth_].count == count && "the same answers led to another question");
    return path_[depth_++].taken;
  }

  std::vector<Branch>& path_;
  std::size_t depth_ = 0;
  int preemptions_left_;
  int outcomes_left_;
};

std::unique_ptr<Strategy> ExhaustiveWalk::strategy() {
  return std::make_unique<Walker>(path_, bound_);
}

bool ExhaustiveWalk::advance() {
  while (!path_.empty() && ++path_.back().taken == path_.back().count) path_.pop_back();
  return !path_.empty();
}

}  // namespace derail::sim
