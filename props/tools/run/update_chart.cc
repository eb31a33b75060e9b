#include "props/tools/run/update_chart.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <map>
#include <set>

namespace derail::props::job {
namespace {

using sim::job::OptimizerStep;

struct DrawnPart {
  const char* label;
  std::string OptimizerStep::* value;
};

/// In the order in which they enter an update.
constexpr std::array<DrawnPart, 5> kDrawnParts{{{"batch", &OptimizerStep::batches},
                                                {"model's output", &OptimizerStep::outputs},
                                                {"learning rate", &OptimizerStep::rates},
                                                {"optimizer state", &OptimizerStep::optimizer},
                                                {"new weights", &OptimizerStep::after}}};

struct StepPair {
  std::size_t rank = 0;
  /// Null past the uninterrupted run's end.
  const OptimizerStep* expected = nullptr;
  const OptimizerStep* actual = nullptr;
};

/// By the number of the update in the whole training.
using StepPairs = std::map<std::int64_t, std::vector<StepPair>>;

/// Empty for a job that is not on the uninterrupted run's course, and so is not judged by it
/// either.
StepPairs pair_steps(const JobLog& uninterrupted, const PlayedJob& job) {
  StepPairs pairs;
  if (!job.start || job.start->steps.size() != uninterrupted.ranks.size()) return pairs;
  for (std::size_t rank = 0; rank < uninterrupted.ranks.size(); ++rank) {
    const auto& expected = uninterrupted.ranks[rank].steps;
    std::size_t next = job.start->steps[rank];
    const std::int64_t inherited = next == 0 ? 0 : expected[next - 1].update;
    for (const OptimizerStep& step : job.log.ranks[rank].steps) {
      pairs[inherited + step.update].push_back(
          {rank, next < expected.size() ? &expected[next] : nullptr, &step});
      ++next;
    }
  }
  return pairs;
}

ChartCell compared_cell(const std::vector<StepPair>& steps, const DrawnPart& part) {
  for (const auto& [rank, expected, actual] : steps) {
    if (expected == nullptr) return {Mark::bad, "+", "the uninterrupted run has no such update"};
    if (expected->*part.value == actual->*part.value) continue;
    return {Mark::bad, "",
            part.value == &OptimizerStep::rates
                ? fmt::format("rank {} has {}, not {}", rank, actual->rates, expected->rates)
                : fmt::format("differs on rank {}", rank)};
  }
  return {Mark::good};
}

/// The first update that is drawn: early enough to show the first that differs, or else the
/// first resume.
std::int64_t first_drawn(const std::vector<StepPairs>& jobs, std::int64_t last) {
  constexpr auto kMost = static_cast<std::int64_t>(Chart::kMostColumns);
  const auto around = [&](std::int64_t update) {
    return std::max<std::int64_t>(1, std::min(update - kMost / 8, last - kMost + 1));
  };
  for (const StepPairs& job : jobs) {
    for (const auto& [update, steps] : job) {
      if (compared_cell(steps, kDrawnParts.back()).mark == Mark::bad) return around(update);
    }
  }
  return jobs.size() > 1 && !jobs[1].empty() ? around(jobs[1].begin()->first) : 1;
}

/// That of the first group of parameters.
std::optional<double> rate_of(const OptimizerStep& step) {
  if (step.rates.empty()) return std::nullopt;
  return std::strtod(step.rates.c_str(), nullptr);
}

/// None if the rate is the same throughout.
std::vector<ChartCurve> rate_curves(const Reference& reference, const std::vector<StepPairs>& jobs,
                                    std::int64_t first, std::int64_t last) {
  const std::vector<std::optional<double>> gaps(last - first + 1);
  std::vector<ChartCurve> curves = {{"rate, uninterrupted", gaps}, {"rate, this run", gaps}};
  std::set<std::optional<double>> rates;
  const auto put = [&](ChartCurve& curve, std::int64_t update, const OptimizerStep& step) {
    if (update < first || update > last || curve.values[update - first]) return;
    rates.insert(curve.values[update - first] = rate_of(step));
  };
  for (const auto& step : reference.uninterrupted.ranks[reference.first_training_rank()].steps) {
    put(curves[0], step.update, step);
  }
  // Of an update that is made twice, the later one stays in the model.
  for (auto job = jobs.rbegin(); job != jobs.rend(); ++job) {
    for (const auto& [update, steps] : *job) put(curves[1], update, *steps[0].actual);
  }
  if (rates.size() < 2) curves.clear();
  return curves;
}

std::string job_heading(const PlayedJob& job, std::size_t number, bool is_compared) {
  using enum sim::job::JobEnd;
  const std::string start = number == 1           ? "starts"
                            : !job.start          ? "makes no update"
                            : !job.start->updates ? "resumes with weights that no run had"
                            : job.start->updates > 0
                                ? fmt::format("resumes after update {}", *job.start->updates)
                                : "trains from the beginning";
  const char* end = job.log.end == finished ? "finishes"
                    : job.log.end == killed ? "is killed"
                    : job.log.end == failed ? "fails"
                                            : "cannot go on";
  const bool has_trained = number > 1 && job.start;
  return fmt::format("job {} {}, and {}{}", number, start, end,
                     has_trained && !is_compared ? "; it is not compared" : "");
}

}  // namespace

std::optional<Chart> update_chart(const Reference& reference, std::span<const PlayedJob> jobs) {
  if (!reference.works() || !reference.incomparable.empty()) return std::nullopt;
  std::vector<StepPairs> paired;
  std::int64_t total = reference.updates();
  for (const PlayedJob& job : jobs) {
    const StepPairs& pairs = paired.emplace_back(pair_steps(reference.uninterrupted, job));
    if (!pairs.empty()) total = std::max(total, pairs.rbegin()->first);
  }
  if (std::ranges::all_of(paired, &StepPairs::empty)) return std::nullopt;
  const std::int64_t first = first_drawn(paired, total);
  const std::int64_t last = std::min<std::int64_t>(total, first + Chart::kMostColumns - 1);

  Chart chart{.name = "updates",
              .title = "This run against the uninterrupted one",
              .caption = "A column is an update. All ranks are compared, bit for bit.",
              .legend = {{Mark::good, "as in the uninterrupted run"},
                         {Mark::bad, "differs"},
                         {Mark::notable, "a save follows"}},
              .curves = rate_curves(reference, paired, first, last)};
  if (last - first + 1 < total) {
    chart.left_out = {fmt::format("Only updates {} to {} of {} are drawn.", first, last, total)};
  }
  ChartRow& uninterrupted = chart.rows.emplace_back(ChartRow{"uninterrupted run"});
  for (std::int64_t update = first; update <= last; ++update) {
    chart.columns.push_back(std::to_string(update));
    const bool saves = std::ranges::count(reference.save_updates, update) > 0;
    uninterrupted.cells.push_back(
        saves ? ChartCell{Mark::notable, "S"}
              : ChartCell{update > reference.updates() ? Mark::none : Mark::plain});
  }
  for (std::size_t index = 0; index < jobs.size(); ++index) {
    const StepPairs& pairs = paired[index];
    chart.rows.push_back({job_heading(jobs[index], index + 1, !pairs.empty())});
    if (pairs.empty()) continue;
    std::vector<ChartRow> rows;
    bool differs = false;
    for (const DrawnPart& part : kDrawnParts) {
      ChartRow& row = rows.emplace_back(ChartRow{part.label});
      for (std::int64_t update = first; update <= last; ++update) {
        const auto steps = pairs.find(update);
        row.cells.push_back(steps == pairs.end() ? ChartCell()
                                                 : compared_cell(steps->second, part));
        differs |= row.cells.back().mark == Mark::bad;
      }
    }
    // The first job is only there to be interrupted.
    if (index == 0 && !differs) rows = {{"every part", rows.back().cells}};
    chart.rows.insert(chart.rows.end(), rows.begin(), rows.end());
  }
  return chart;
}

}  // namespace derail::props::job
