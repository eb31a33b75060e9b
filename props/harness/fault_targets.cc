#include "props/harness/fault_targets.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "model/env/error.h"
#include "model/text/words.h"
#include "sim/fault_plan.h"

namespace derail::props {
namespace {

/// Whether `text` is `pattern`, with a number as the simulator writes it in place of each " N".
bool fits_pattern(std::string_view text, std::string_view pattern) {
  const std::size_t mark = pattern.find(" N");
  if (mark == std::string_view::npos) return text == pattern;
  if (!text.starts_with(pattern.substr(0, mark + 1))) return false;
  text.remove_prefix(mark + 1);
  const std::string_view number = text.substr(0, text.find_first_not_of("0123456789"));
  return !number.empty() && (number == "0" || number[0] != '0') &&
         fits_pattern(text.substr(number.size()), pattern.substr(mark + 2));
}

bool has_task(const FaultTargets& targets, std::string_view name) {
  const auto is_one = [&](std::string_view text) {
    return std::ranges::any_of(targets.tasks,
                               [&](std::string_view task) { return fits_pattern(text, task); });
  };
  constexpr std::string_view kOf = " of ";
  const std::size_t of = name.find(kOf);
  if (of == std::string_view::npos) return is_one(name);
  return is_one(name.substr(0, of)) && is_one(name.substr(of + kOf.size()));
}

bool has_activity(const FaultTargets& targets, std::string_view words) {
  return std::ranges::any_of(targets.activities, [&](std::string_view activity) {
    return fits_pattern(words, activity) || words == activity.substr(0, activity.find(' '));
  });
}

void require_possible_address(const Scenario& scenario, const FaultTargets& targets,
                              const std::string& place, const sim::Address& address) {
  const auto refusal = [&](std::string_view key, std::string_view kind, const std::string& text,
                           const std::vector<std::string_view>& patterns) {
    const std::string choices = fmt::format("{}", fmt::join(patterns, ", "));
    return UsageError(fmt::format(
        "{}: {}.{}: the {} suite has no {} \"{}\", so {}. It has {}{}.", scenario.source, place,
        key, scenario.suite, kind, shortened(text),
        place.starts_with("faults") ? "the fault could never strike" : "it could never match",
        choices.empty() ? "none" : choices,
        choices.find(" N") == std::string::npos ? "" : "; N is a number"));
  };
  if (!address.task.empty() && !has_task(targets, address.task)) {
    throw refusal("task", "task", address.task, targets.tasks);
  }
  if (!address.during.empty() && !has_activity(targets, address.during)) {
    throw refusal("during", "activity", address.during, targets.activities);
  }
}

}  // namespace

void require_possible_addresses(const Scenario& scenario, const FaultTargets& targets) {
  const auto require = [&](const std::string& place, const sim::Address& address) {
    require_possible_address(scenario, targets, place, address);
  };
  for (std::size_t index = 0; index < scenario.faults.size(); ++index) {
    const sim::Fault& fault = scenario.faults[index];
    using enum sim::Effect;
    const bool is_real = fault.effect >= kill_all;
    const bool is_both =
        std::ranges::count(std::array{kill, power_loss, error, eio, enospc}, fault.effect) > 0;
    if (!is_both && is_real != targets.has_real_processes) {
      throw UsageError(
          fmt::format("{}: faults[{}].effect: the {} suite has no effect \"{}\", so the fault "
                      "could never strike.",
                      scenario.source, index, scenario.suite, name_of(fault.effect)));
    }
    require(fmt::format("faults[{}]", index), {fault.task, fault.during});
  }

  const sim::Script& script = scenario.script;
  if (targets.has_real_processes && !script.empty()) {
    throw UsageError(fmt::format(
        "{}: the {} suite runs real processes, so it takes no holds, choices or unsynced.",
        scenario.source, scenario.suite));
  }
  for (std::size_t index = 0; index < script.holds.size(); ++index) {
    const auto& [before, until] = script.holds[index];
    require(fmt::format("holds[{}]", index), before);
    if (until) require(fmt::format("holds[{}].until", index), *until);
  }
  for (std::size_t index = 0; index < script.answers.size(); ++index) {
    require(fmt::format("choices[{}]", index), script.answers[index].at);
  }
}

}  // namespace derail::props
