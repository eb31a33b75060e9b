#include "props/findings/chart.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <ranges>
#include <set>

#include "model/text/words.h"

namespace derail::props {
namespace {

constexpr std::array kMarkNames = {"none", "plain", "good", "bad", "notable", "unknown"};
constexpr std::size_t kLongestCellText = 16;
constexpr std::size_t kLongestChartText = 200;

Json cell_json(const ChartCell& cell) {
  Json json = {{"mark", kMarkNames.at(static_cast<std::size_t>(cell.mark))}};
  if (!cell.text.empty()) json["text"] = shortened(cell.text, kLongestCellText);
  if (!cell.detail.empty()) json["detail"] = shortened(cell.detail, kLongestChartText);
  if (cell.shade) json["shade"] = *cell.shade;
  if (cell.share) json["share"] = *cell.share;
  return json;
}

Json curve_json(const ChartCurve& curve) {
  Json values = Json::array();
  for (const auto& value : curve.values | std::views::take(Chart::kMostColumns)) {
    values.push_back(value ? Json(*value) : Json());
  }
  return {{"label", curve.label}, {"values", values}};
}

/// Keeps kMostRows rows, among them the first that has a bad mark.
void trim_rows(Chart& chart) {
  std::vector<ChartRow>& rows = chart.rows;
  const auto most = static_cast<std::ptrdiff_t>(Chart::kMostRows);
  if (std::ssize(rows) <= most) return;
  const auto bad = std::ranges::find_if(rows, [](const ChartRow& row) {
    return std::ranges::count(row.cells, Mark::bad, &ChartCell::mark) > 0;
  });
  const std::ptrdiff_t first =
      bad == rows.end()
          ? 0
          : std::clamp<std::ptrdiff_t>(bad - rows.begin() - most / 2, 0, std::ssize(rows) - most);
  chart.left_out.push_back(
      fmt::format("Only rows {} to {} of {} are drawn.", first + 1, first + most, rows.size()));
  rows.erase(rows.begin(), rows.begin() + first);
  rows.resize(Chart::kMostRows);
}

}  // namespace

Json to_json(Chart chart) {
  trim_rows(chart);
  std::set<Mark> used;
  std::size_t widest = 0;
  Json rows = Json::array();
  for (const ChartRow& row : chart.rows) {
    widest = std::max(widest, row.cells.size());
    Json cells = Json::array();
    for (const ChartCell& cell : row.cells | std::views::take(Chart::kMostColumns)) {
      used.insert(cell.mark);
      cells.push_back(cell_json(cell));
    }
    rows.push_back({{"label", shortened(row.label, kLongestChartText)},
                    {"cells", cells},
                    {"note", shortened(row.note, kLongestChartText)}});
  }
  if (widest > Chart::kMostColumns) {
    chart.left_out.push_back(
        fmt::format("Only the first {} of {} columns are drawn.", Chart::kMostColumns, widest));
  }
  chart.columns.resize(std::min(chart.columns.size(), Chart::kMostColumns));
  Json json = {{"name", chart.name},
               {"title", shortened(chart.title, kLongestChartText)},
               {"caption", chart.caption},
               {"legend", Json::array()},
               {"columns", chart.columns},
               {"curves", Json::array()},
               {"rows", rows},
               {"left_out", chart.left_out}};
  for (const auto& [mark, meaning] : chart.legend) {
    if (used.contains(mark)) json["legend"].push_back(cell_json({mark, "", meaning}));
  }
  for (const ChartCurve& curve : chart.curves) json["curves"].push_back(curve_json(curve));
  return json;
}

}  // namespace derail::props
