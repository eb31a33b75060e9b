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

}  // namespace

void require_possible_addresses(const Scenario& scenario, const FaultTargets& targets) {
  for (std::size_t index = 0; index < scenario.faults.size(); ++index) {
    const sim::Fault& fault = scenario.faults[index];
    const auto refusal = [&](std::string_view key, std::string_view kind, const std::string& text,
                             const std::vector<std::string_view>& patterns) {
      const std::string choices = fmt::format("{}", fmt::join(patterns, ", "));
      return UsageError(fmt::format(
          "{}: faults[{}].{}: the {} suite has no {} \"{}\", so the fault could never strike. It "
          "has {}{}.",
          scenario.source, index, key, scenario.suite, kind, shortened(text),
          choices.empty() ? "none" : choices,
          choices.find(" N") == std::string::npos ? "" : "; N is a number"));
    };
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
    const auto is_task = [&](std::string_view task) { return fits_pattern(fault.task, task); };
    if (!fault.task.empty() && std::ranges::none_of(targets.tasks, is_task)) {
      throw refusal("task", "task", fault.task, targets.tasks);
    }
    const auto is_activity = [&](std::string_view activity) {
      return fits_pattern(fault.during, activity) ||
             fault.during == activity.substr(0, activity.find(' '));
    };
    if (!fault.during.empty() && std::ranges::none_of(targets.activities, is_activity)) {
      throw refusal("during", "activity", fault.during, targets.activities);
    }
  }
}

}  // namespace derail::props
