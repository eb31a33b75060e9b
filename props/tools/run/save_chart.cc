#include "props/tools/run/save_chart.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <map>

namespace derail::props::job {
namespace {

using sim::Effect;
using sim::job::FaultPoint;

constexpr std::array kFaultColumns = {"kill", "kill one", "SIGTERM", "power", "error"};
constexpr std::size_t kErrorColumn = 4;

std::size_t column_of(Effect effect) {
  constexpr std::array kEndings = {Effect::kill_all, Effect::kill, Effect::sigterm,
                                   Effect::power_loss};
  return std::ranges::find(kEndings, effect) - kEndings.begin();
}

/// An operation, or several alike in a row.
struct SaveOperation {
  std::string text, place;
  std::size_t times = 1;
  /// By column, for those that were tried.
  std::map<std::size_t, std::set<std::string>> causes;
};

/// FaultPoint::kind is the task, the call, the place, and then the call again with its files.
SaveOperation operation_at(const FaultPoint& point) {
  const sim::Fault& address = point.address;
  const std::string start = fmt::format("{} {} ", address.task, address.call);
  if (!point.kind.starts_with(start)) return {fmt::format("{}: {}", address.task, address.call)};
  std::string rest = point.kind.substr(start.size() - 1);
  if (address.call == "write" && rest.ends_with(" again")) rest.resize(rest.rfind(' '));
  std::size_t split = std::string::npos;
  for (const std::string& verb : std::array<std::string, 3>{address.call, "touch", "exchange"}) {
    if (split == std::string::npos) split = rest.rfind(' ' + verb + ' ');
  }
  if (split == std::string::npos) return {address.task + ": " + address.call, rest.substr(1)};
  return {address.task + ':' + rest.substr(split), rest.substr(0, split).erase(0, 1)};
}

void add_outcomes(const std::vector<TriedFault>& tried, sim::Fault address, SaveOperation& to) {
  for (const auto& [fault, causes] : tried) {
    address.effect = fault.effect;
    if (fault == address) to.causes[column_of(fault.effect)].insert(causes.begin(), causes.end());
  }
}

/// By the number of updates before them.
std::map<std::int64_t, std::vector<SaveOperation>> operations_of(
    const Reference& reference, const std::vector<TriedFault>& tried) {
  std::map<std::int64_t, std::vector<SaveOperation>> all;
  for (const FaultPoint& point : reference.uninterrupted.points) {
    if (!point.changes_files) continue;
    SaveOperation next = operation_at(point);
    add_outcomes(tried, point.address, next);
    std::vector<SaveOperation>& list = all[point.after_update];
    if (!list.empty() && next.causes.empty() && list.back().causes.empty() &&
        list.back().text == next.text) {
      ++list.back().times;
    } else {
      list.push_back(std::move(next));
    }
  }
  return all;
}

ChartRow row_of(const SaveOperation& operation, const std::set<std::size_t>& columns) {
  ChartRow row{operation.text};
  if (operation.times > 1) row.label += fmt::format(" ({} times)", operation.times);
  std::set<std::string> all;
  for (const std::size_t column : columns) {
    const auto causes = operation.causes.find(column);
    if (causes == operation.causes.end()) {
      row.cells.push_back({Mark::unknown});
      continue;
    }
    row.cells.push_back({causes->second.empty() ? Mark::good : Mark::bad, "",
                         fmt::to_string(fmt::join(causes->second, ", "))});
    all.insert(causes->second.begin(), causes->second.end());
  }
  row.note = fmt::format("{}{}{}", operation.place,
                         all.empty() || operation.place.empty() ? "" : ": ", fmt::join(all, ", "));
  return row;
}

}  // namespace

std::optional<sim::Fault> sole_fault(const Scenario& scenario) {
  const std::vector<sim::Fault>& faults = scenario.faults;
  if (faults.empty() || scenario.workload.contains("restart_nproc")) return std::nullopt;
  // An error ends no job, so a stop follows it.
  const bool stops_after_error =
      faults.size() == 2 && faults[1].task == "job" && column_of(faults[0].effect) == kErrorColumn;
  return faults.size() == 1 || stops_after_error ? std::optional(faults[0]) : std::nullopt;
}

std::optional<Chart> save_chart(const Reference& reference, const std::vector<TriedFault>& tried) {
  auto operations = operations_of(reference, tried);
  std::set<std::size_t> columns;
  for (const auto& [update, list] : operations) {
    for (const SaveOperation& each : list) {
      for (const auto& [column, causes] : each.causes) columns.insert(column);
    }
  }
  if (columns.empty()) return std::nullopt;
  for (const std::int64_t update : reference.save_updates) {
    SaveOperation& end = operations[update].emplace_back(SaveOperation{"the save is finished"});
    add_outcomes(tried, stop_after_save(1, update), end);
    for (const auto& [column, causes] : end.causes) columns.insert(column);
  }
  Chart chart{.name = "saves",
              .title = "Each save's file operations, and a fault at each",
              .caption =
                  "derail kills the job just before the operation, sends SIGTERM during it, or "
                  "makes it fail, and then restarts the job. Of similar operations, it tries one "
                  "in the first save and one in a later save. N stands for a number in a name.",
              .legend = {{Mark::good, "the restart survives"},
                         {Mark::bad, "a finding"},
                         {Mark::unknown, "not tried"}}};
  for (const std::size_t column : columns) chart.columns.emplace_back(kFaultColumns.at(column));
  for (const auto& [update, list] : operations) {
    const bool is_save = std::ranges::count(reference.save_updates, update) > 0;
    // A job may add to its log after every update.
    const auto is_untried = [](const SaveOperation& each) { return each.causes.empty(); };
    if (!is_save && std::ranges::all_of(list, is_untried)) continue;
    chart.rows.push_back({update == 0 && !is_save
                              ? "before the first update"
                              : fmt::format("{}after update {}", is_save ? "save " : "", update)});
    for (const SaveOperation& each : list) chart.rows.push_back(row_of(each, columns));
  }
  return chart;
}

}  // namespace derail::props::job
