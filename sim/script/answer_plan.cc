#include "sim/script/answer_plan.h"

#include <optional>

namespace derail::sim {
namespace {

bool is_meant(std::int64_t nth, std::int64_t count) {
  return nth == Address::kEvery || nth == count;
}

}  // namespace

AnswerPlan::AnswerPlan(const Script& script)
    : answers_(script.answers),
      matches_(answers_.size()),
      answers_used_(answers_.size()),
      rules_(script.crash_rules),
      rules_used_(rules_.size()) {}

std::int64_t AnswerPlan::answer(Question question, std::int64_t drawn, const Call& call,
                                const Caller& caller) {
  std::optional<std::int64_t> value;
  // Every answer counts the call, so that one's address does not depend on the others.
  for (std::size_t i = 0; i < answers_.size(); ++i) {
    const Answer& answer = answers_[i];
    if (answer.question != question || !answer.at.matches(call, caller)) continue;
    if (!is_meant(answer.at.nth, ++matches_[i]) || value) continue;
    value = answer.value;
    answers_used_[i] = true;
  }
  if (keeps_log()) {
    AnswerLog::Asked& asked = log_.asked[static_cast<std::size_t>(question)];
    asked.calls.emplace_back(call, caller);
    asked.values.push_back(value.value_or(drawn));
  }
  return value.value_or(drawn);
}

void AnswerPlan::decide_fates(std::span<const Point> changes, std::span<Fate> fates) {
  ++power_losses_;
  std::vector<bool> decided(changes.size());
  for (std::size_t i = 0; i < rules_.size(); ++i) {
    const CrashRule& rule = rules_[i];
    if (!is_meant(rule.power_loss, power_losses_)) continue;
    std::int64_t matches = 0;
    for (std::size_t change = 0; change < changes.size(); ++change) {
      if (!changes[change].is_matched_by(rule.change)) continue;
      if (!is_meant(rule.change.nth, ++matches) || decided[change]) continue;
      fates[change] = rule.fate;
      decided[change] = rules_used_[i] = true;
    }
  }
  if (keeps_log()) {
    log_.power_losses.push_back({{changes.begin(), changes.end()}, {fates.begin(), fates.end()}});
  }
}

}  // namespace derail::sim
