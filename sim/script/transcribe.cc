#include "sim/script/transcribe.h"

#include <utility>

namespace derail::sim {

std::optional<std::vector<Hold>> transcribe_order(std::span<const Point> points, std::size_t most) {
  std::vector<std::pair<std::size_t, std::size_t>> changes;
  std::optional<std::size_t> last;
  for (std::size_t index = 0; index < points.size(); ++index) {
    const Point& point = points[index];
    if (point.call == kReturn) continue;
    if (last) {
      const Point& before = points[*last];
      if (point.task != before.task || point.process != before.process || point.call == kLand ||
          before.call == kLand) {
        changes.emplace_back(index, *last);
      }
    }
    if (!point.died) last = index;
  }
  if (changes.size() > most) return std::nullopt;
  std::vector<Hold> holds;
  holds.reserve(changes.size());
  for (const auto& [index, before] : changes) {
    holds.push_back({address_of(points, index), address_of(points, before)});
  }
  return holds;
}

Script transcribe_answers(const AnswerLog& log) {
  Script script;
  for (std::size_t number = 0; number < log.asked.size(); ++number) {
    const auto question = static_cast<Question>(number);
    const auto& [calls, values] = log.asked[number];
    for (std::size_t index = 0; index < calls.size(); ++index) {
      if (values[index] == info_of(question).plain) continue;
      script.answers.push_back({question, values[index], address_of(calls, index)});
    }
  }
  std::int64_t number = 0;
  for (const auto& [changes, fates] : log.power_losses) {
    ++number;
    for (std::size_t index = 0; index < changes.size(); ++index) {
      const Fate::Kind kind = fates[index].kind;
      if (kind == Fate::kept || (kind != Fate::lost && changes[index].call != "write")) continue;
      script.crash_rules.push_back({address_of(changes, index), fates[index], number});
    }
  }
  return script;
}

std::vector<Fault> transcribe_strikes(std::span<const Point> points) {
  std::vector<Fault> faults;
  for (std::size_t index = 0; index < points.size(); ++index) {
    if (!points[index].strike) continue;
    const Address at = address_of(points, index);
    faults.push_back({*points[index].strike, at.task, at.call, at.path, at.during, at.nth});
  }
  return faults;
}

}  // namespace derail::sim
