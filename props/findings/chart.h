#pragma once

// What the HTML page draws: rows of marks. A chart holds plain text, and chart.js makes the SVG.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "model/text/json.h"

namespace derail::props {

/// Each has a shape of its own, so that no colour is needed to tell them apart.
enum class Mark : std::uint8_t { none, plain, good, bad, notable, unknown };

struct ChartCell {
  Mark mark = Mark::none;
  /// A few characters, in the place of the mark's sign.
  std::string text;
  /// Shown when the pointer is on it.
  std::string detail;
  /// From 0 to 1: how dark it is.
  std::optional<double> shade;
  /// From 0 to 1: its part of a bar that the row's cells fill together.
  std::optional<double> share;
};

/// One with no cells is a heading.
struct ChartRow {
  std::string label;
  std::vector<ChartCell> cells;
  std::string note;
};

/// A line above the rows, with a value or a gap for each column.
struct ChartCurve {
  std::string label;
  std::vector<std::optional<double>> values;
};

struct Chart {
  /// Past these, to_json leaves rows and cells out, and says so.
  static constexpr std::size_t kMostRows = 200;
  static constexpr std::size_t kMostColumns = 120;

  /// One word, as "updates": the class of its element.
  std::string name;
  std::string title;
  std::string caption;
  std::vector<std::pair<Mark, std::string>> legend;
  std::vector<std::string> columns;
  std::vector<ChartCurve> curves;
  std::vector<ChartRow> rows;
  /// A sentence for each part of the data that is not drawn.
  std::vector<std::string> left_out;
};

/// Of a bounded size, and with the first row that has a bad mark. Its legend has only the marks
/// that are used.
Json to_json(Chart chart);

}  // namespace derail::props
