#include "props/tools/run/checks/data/sample_charts.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <map>
#include <ranges>

namespace derail::props::job {
namespace {

constexpr std::size_t kMostLoadersDrawn = 3;
constexpr std::size_t kMostPassesDrawn = 48;

std::string epoch_label(const Epoch& epoch, std::size_t index) {
  return fmt::format("epoch {}{}", index + 1, epoch.is_whole() ? "" : ", cut short");
}

Chart count_chart(const TrainedLoader& loader) {
  Chart chart{
      .name = "counts",
      .title = "How often each epoch has each sample of " + loader.first().dataset_name,
      .caption = "A bar is the whole dataset, over all ranks.",
      .legend = {{Mark::good, "once"}, {Mark::notable, "more often"}, {Mark::unknown, "never"}}};
  for (const Epoch& epoch : loader.epochs | std::views::take(kMostPassesDrawn)) {
    const SampleCounts counts = count_samples(loader, epoch);
    const std::size_t never = counts.never.value_or(0);
    const auto all = static_cast<double>(counts.once + counts.more_often + never);
    ChartRow row{
        .label = epoch_label(epoch, chart.rows.size()),
        .note = fmt::format("{} once, {} more often, {} never", counts.once, counts.more_often,
                            counts.never ? std::to_string(never) : "?")};
    for (const auto& [mark, count] :
         {std::pair(Mark::good, counts.once), std::pair(Mark::notable, counts.more_often),
          std::pair(Mark::unknown, never)}) {
      if (count > 0) row.cells.push_back({.mark = mark, .share = static_cast<double>(count) / all});
    }
    chart.rows.push_back(std::move(row));
  }
  if (chart.rows.size() < loader.epochs.size()) {
    chart.left_out = {fmt::format("Only the first {} of {} epochs are drawn.", chart.rows.size(),
                                  loader.epochs.size())};
  }
  return chart;
}

/// An index stands for itself. Samples that have none are numbered as they first come.
class SampleNumbers {
 public:
  std::size_t of(const LoaderPass& pass, const std::string& sample) {
    std::size_t number = 0;
    const char* const end = sample.data() + sample.size();
    if (pass.facts.is_stream || std::from_chars(sample.data(), end, number).ptr != end) {
      number = numbers_.try_emplace(sample, numbers_.size()).first->second;
    }
    return number;
  }

 private:
  std::map<std::string, std::size_t> numbers_;
};

Chart order_chart(const TrainedLoader& loader) {
  Chart chart{
      .name = "samples",
      .title = "The samples of each epoch of " + loader.first().dataset_name,
      .caption = fmt::format(
          "A row is one rank's samples, in order. Each cell has {}, and higher numbers have a "
          "stronger colour.",
          loader.first().facts.is_stream ? "a number, in order of first appearance" : "its index"),
      .legend = {{Mark::notable, "appears more than once in the epoch"}}};
  SampleNumbers numbers;
  std::size_t highest = 1;
  std::size_t longest = 0;
  // The first epoch with each order of each rank.
  std::map<std::pair<std::size_t, Samples>, std::size_t> orders;
  std::size_t passes = 0;
  for (std::size_t index = 0; index < loader.epochs.size(); ++index) {
    const Epoch& epoch = loader.epochs[index];
    passes += epoch.passes.size();
    if (chart.rows.size() == kMostPassesDrawn) continue;
    const bool is_shared = share_dataset(epoch);
    std::map<std::pair<const LoaderPass*, std::string>, std::size_t> times;
    for (const LoaderPass* pass : epoch.passes) {
      for (const std::string& each : samples_in(*pass)) ++times[{is_shared ? nullptr : pass, each}];
    }
    for (std::size_t own = 0; own < epoch.passes.size(); ++own) {
      if (chart.rows.size() == kMostPassesDrawn) break;
      const LoaderPass& pass = *epoch.passes[own];
      const Samples samples = samples_in(pass);
      longest = std::max(longest, samples.size());
      ChartRow& row = chart.rows.emplace_back(ChartRow{own == 0 ? epoch_label(epoch, index) : ""});
      const std::size_t first = orders.try_emplace({own, samples}, index).first->second;
      if (first != index) row.note = fmt::format("the order of epoch {}", first + 1);
      for (const std::string& sample : samples | std::views::take(Chart::kMostColumns)) {
        const std::size_t count = times[{is_shared ? nullptr : &pass, sample}];
        const std::size_t number = numbers.of(pass, sample);
        highest = std::max(highest, number);
        row.cells.push_back(
            count > 1
                ? ChartCell{Mark::notable, std::to_string(number), fmt::format("{} times", count)}
                : ChartCell{Mark::plain, std::to_string(number), "", static_cast<double>(number)});
      }
    }
  }
  for (ChartRow& row : chart.rows) {
    for (ChartCell& cell : row.cells) {
      if (cell.shade) *cell.shade /= static_cast<double>(highest);
    }
  }
  if (chart.rows.size() < passes) {
    chart.left_out.push_back(
        fmt::format("Only the first {} of {} rows are drawn.", chart.rows.size(), passes));
  }
  if (longest > Chart::kMostColumns) {
    chart.left_out.push_back(fmt::format("Only the first {} of a row's {} samples are drawn.",
                                         Chart::kMostColumns, longest));
  }
  return chart;
}

}  // namespace

std::vector<Chart> sample_charts(const std::vector<TrainedLoader>& loaders) {
  std::vector<Chart> charts;
  for (const TrainedLoader& loader : loaders | std::views::take(kMostLoadersDrawn)) {
    if (samples_in(loader.first()).empty()) continue;
    charts.push_back(count_chart(loader));
    charts.push_back(order_chart(loader));
  }
  if (!charts.empty() && loaders.size() > kMostLoadersDrawn) {
    charts.back().left_out.push_back(fmt::format("Only the first {} of {} loaders are drawn.",
                                                 kMostLoadersDrawn, loaders.size()));
  }
  return charts;
}

}  // namespace derail::props::job
