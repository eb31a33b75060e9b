#include "props/tools/crash/operation_chart.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "model/text/words.h"
#include "sim/process/journal/step_text.h"

namespace derail::props::crash {
namespace {

/// Of the states that a crash in one stretch can leave.
struct StateCount {
  std::size_t listed = 0, tried = 0, failed = 0;
  bool whole = true;
  /// The first that failed.
  const Verdict* failure = nullptr;
};

/// The points from `first` to `last`: the start, one step, or writes to one file in a row.
struct Stretch {
  std::size_t first = 0, last = 0;
  /// By CrashModel.
  std::array<StateCount, 2> counts;

  bool fails() const { return counts[0].failed + counts[1].failed > 0; }
};

std::vector<Stretch> stretches_of(const sim::RecordedRun& run) {
  std::vector<Stretch> stretches(1);
  for (std::size_t index = 0; index < run.steps.size(); ++index) {
    const auto is_like = [&step = run.steps[index]](const sim::Step& other) {
      return step.kind == sim::StepKind::write && other.kind == step.kind &&
             other.inode == step.inode && other.output_bytes == step.output_bytes;
    };
    // The last write stands alone, since it is the one that makes the file whole.
    const bool goes_on = index > 0 && index + 1 < run.steps.size() &&
                         is_like(run.steps[index - 1]) && is_like(run.steps[index + 1]);
    if (!goes_on) stretches.push_back({.first = index + 1});
    stretches.back().last = index + 1;
  }
  return stretches;
}

std::string stretch_label(const sim::RecordedRun& run, const Stretch& stretch) {
  if (stretch.last == 0) return "the start";
  const sim::Step& step = run.steps[stretch.last - 1];
  if (stretch.first == stretch.last) {
    return fmt::format("{} {}", stretch.last, sim::StepText(run).describe(step));
  }
  return fmt::format("{}-{} writes to {}", stretch.first, stretch.last, step.path);
}

using StateKey = std::pair<std::uint64_t, std::uint64_t>;

StateCount count_states(const Plan& plan, const Stretch& stretch, CrashModel model,
                        const std::map<StateKey, const Verdict*>& tried) {
  StateCount count;
  std::set<StateKey> states;
  for (std::size_t point = stretch.first; point <= stretch.last; ++point) {
    // A power loss may also lose nothing.
    for (const PointStates& own :
         std::span(plan.by_point[point]).first(model == CrashModel::power ? 2 : 1)) {
      states.insert(own.states.begin(), own.states.end());
      count.whole &= own.whole;
    }
  }
  count.listed = states.size();
  for (const StateKey& state : states) {
    const auto found = tried.find(state);
    if (found == tried.end()) continue;
    ++count.tried;
    if (found->second->failed() && count.failed++ == 0) count.failure = found->second;
  }
  return count;
}

ChartCell outcome_cell(const StateCount& count) {
  const std::string detail =
      fmt::format("{} failed, of {} tried, of {}{}", count.failed, count.tried,
                  count.whole ? "" : "at least ", counted(count.listed, "state"));
  if (count.failed > 0) return {Mark::bad, "", detail};
  if (count.tried == 0) return {Mark::unknown};
  if (count.whole && count.tried == count.listed) return {Mark::good, "", detail};
  return {Mark::unknown, fmt::format("{}/{}{}", count.tried, count.listed, count.whole ? "" : "+"),
          detail};
}

/// The last line that the program printed between the stretch and the next step.
std::string printed_after(const sim::RecordedRun& run, const Stretch& stretch) {
  const std::uint64_t from = stretch.last == 0 ? 0 : run.steps[stretch.last - 1].output_bytes;
  const std::string_view output =
      std::string_view(run.output).substr(0, killed_at(run, stretch.last).output_bytes);
  return last_line(output.substr(std::min<std::uint64_t>(from, output.size())));
}

}  // namespace

Chart operation_chart(const sim::RecordedRun& run, CrashModel model, const Plan& plan,
                      std::span<const Verdict* const> verdicts, std::string_view announces) {
  std::map<StateKey, const Verdict*> tried;
  for (std::size_t index = 0; index < plan.states.size(); ++index) {
    const PlannedState& planned = plan.states[index];
    if (verdicts[index] == nullptr) continue;
    tried[{planned.tree, planned.state.output_bytes}] = verdicts[index];
  }
  const bool has_power = model == CrashModel::power;
  std::vector<Stretch> stretches = stretches_of(run);
  for (Stretch& stretch : stretches) {
    stretch.counts = {count_states(plan, stretch, CrashModel::kill, tried),
                      count_states(plan, stretch, model, tried)};
  }
  Chart chart{.name = "saves",
              .title = "The program's file operations, and a crash at each",
              .caption =
                  "The crash comes during the operation, or before the next. It may leave one of "
                  "several states, which the check is run on.",
              .legend = {{Mark::good, "the check passes"},
                         {Mark::bad, "it fails on some state"},
                         {Mark::unknown, "not tried, or only so many of the states"}},
              .columns = {"kill"}};
  if (has_power) chart.columns.emplace_back("power");

  // Each may bring a heading too.
  const std::size_t count = std::min(stretches.size(), Chart::kMostRows / 2);
  const std::size_t failing = std::ranges::find_if(stretches, &Stretch::fails) - stretches.begin();
  const std::size_t first =
      failing == stretches.size()
          ? 0
          : std::min(failing - std::min(failing, count / 2), stretches.size() - count);
  if (count < stretches.size()) {
    chart.left_out = {fmt::format("Only operations {} to {} of {} are drawn.",
                                  std::max<std::size_t>(1, stretches[first].first),
                                  stretches[first + count - 1].last, run.steps.size())};
  }
  for (const Stretch& stretch : std::span(stretches).subspan(first, count)) {
    const auto& [kill, power] = stretch.counts;
    ChartRow row{stretch_label(run, stretch), {outcome_cell(kill)}};
    if (has_power) row.cells.push_back(outcome_cell(power));
    if (stretch.fails()) row.note = (kill.failure != nullptr ? kill : power).failure->failure;
    chart.rows.push_back(std::move(row));
    if (const std::string line = printed_after(run, stretch); !line.empty()) {
      chart.rows.push_back({fmt::format("the program {} \"{}\"", announces, line)});
    }
  }
  return chart;
}

}  // namespace derail::props::crash
