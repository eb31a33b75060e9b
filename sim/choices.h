#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

namespace derail::sim {

/// Tasks are numbered in the order in which they start.
using TaskId = std::uint32_t;

enum class ChoiceKind : std::uint8_t {
  /// One of a few results that differ in kind, such as whether a crash keeps a rename. An
  /// exhaustive search tries them.
  outcome,
  /// A length of time, a bit to flip, an order to list in. An exhaustive search leaves it at 0.
  detail,
};

class Director;

/// Makes the choices of one run. Answer 0 is always the plainest: no preemption, no delay, no loss.
class Strategy {
 public:
  virtual ~Strategy() = default;
  /// An index into `runnable`. With `first_is_running`, any answer but 0 is a preemption.
  virtual std::size_t next_task(std::span<const TaskId> runnable, bool first_is_running) = 0;
  /// A number below `bound`.
  virtual std::uint64_t next_value(std::uint64_t bound, ChoiceKind kind) = 0;
  virtual Director* director() { return nullptr; }
};

/// The answers of a run: enough to repeat it.
struct Recording {
  /// Each answer but 0, as (which question, answer), in order.
  std::vector<std::pair<std::uint64_t, std::uint64_t>> answers;
  /// A hash of the questions. If a replay gives another, the code has changed under the recording.
  std::uint64_t questions = 0;
};

/// The one source of every choice in a simulation.
class Choices {
 public:
  explicit Choices(std::unique_ptr<Strategy> strategy) : strategy_(std::move(strategy)) {}

  std::size_t pick_task(std::span<const TaskId> runnable, bool first_is_running);
  /// A number below `bound`. Let 0 stand for the plainest result, since shrinking moves towards it.
  std::uint64_t pick(std::uint64_t bound, ChoiceKind kind = ChoiceKind::detail);
  /// True about once in `times`, and false in the plainest run.
  bool one_in(std::uint64_t times) { return times <= 1 || pick(times) == times - 1; }

  Director* director() { return strategy_->director(); }
  const Recording& recording() const { return recording_; }

 private:
  std::uint64_t record(std::uint64_t bound, std::uint64_t answer);

  std::unique_ptr<Strategy> strategy_;
  Recording recording_;
  std::uint64_t asked_ = 0;
};

}  // namespace derail::sim
