#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "sim/script/script.h"

namespace derail::sim {

/// The answers and fates of one run, with where each was given.
struct AnswerLog {
  struct Asked {
    std::vector<Point> calls;
    std::vector<std::int64_t> values;
  };
  struct PowerLoss {
    std::vector<Point> changes;
    std::vector<Fate> fates;
  };
  /// Indexed by Question.
  std::vector<Asked> asked;
  std::vector<PowerLoss> power_losses;
};

/// Puts the answers and crash rules of a script in place of what the strategy chose.
class AnswerPlan {
 public:
  AnswerPlan() = default;
  explicit AnswerPlan(const Script& script);

  /// Keeps every answer from now on, which is slow.
  void keep_log() { log_.asked.resize(questions().size()); }
  /// If not, it would change nothing.
  bool is_active() const { return keeps_log() || !answers_.empty() || !rules_.empty(); }

  std::int64_t answer(Question question, std::int64_t drawn, const Call& call,
                      const Caller& caller);
  /// Call it at every power loss, with a fate for each change.
  void decide_fates(std::span<const Point> changes, std::span<Fate> fates);

  /// For each answer, and each crash rule, whether it ever decided anything.
  const std::vector<bool>& answers_used() const { return answers_used_; }
  const std::vector<bool>& rules_used() const { return rules_used_; }
  AnswerLog release_log() { return std::move(log_); }

 private:
  bool keeps_log() const { return !log_.asked.empty(); }

  std::vector<Answer> answers_;
  std::vector<std::int64_t> matches_;
  std::vector<bool> answers_used_;
  std::vector<CrashRule> rules_;
  std::vector<bool> rules_used_;
  std::int64_t power_losses_ = 0;
  AnswerLog log_;
};

}  // namespace derail::sim
