#include "props/harness/fault_targets.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>

#include "model/env/error.h"
#include "model/text/words.h"

namespace derail::props {
namespace {

/// Whether `text` is `pattern`, with a number as the simulator writes it in place of a last " N".
bool fits_pattern(std::string_view text, std::string_view pattern) {
  if (!pattern.ends_with(" N")) return text == pattern;
  pattern.remove_suffix(1);
  if (!text.starts_with(pattern)) return false;
  const std::string_view number = text.substr(pattern.size());
  return !number.empty() && (number == "0" || number[0] != '0') &&
         std::ranges::all_of(number, [](unsigned char c) { return std::isdigit(c) != 0; });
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
