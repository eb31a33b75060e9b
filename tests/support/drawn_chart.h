#pragma once

#include <string>
#include <vector>

#include "props/findings/chart.h"

namespace derail::testing {

/// A line for each row: its label, a sign for each cell's mark, and its note.
inline std::vector<std::string> drawn(const props::Chart& chart) {
  std::vector<std::string> lines;
  for (const props::ChartRow& row : chart.rows) {
    std::string& line = lines.emplace_back(row.label);
    if (row.cells.empty()) continue;
    line += " [";
    for (const props::ChartCell& cell : row.cells) line += " .+X!?"[static_cast<int>(cell.mark)];
    line += ']' + row.note;
  }
  return lines;
}

}  // namespace derail::testing
