#include "props/tools/run/checks/gradients/table.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>
#include <set>

#include "model/text/words.h"
#include "props/findings/text.h"

namespace derail::props::job {
namespace {

constexpr std::size_t kMostRows = 8;
constexpr std::size_t kMostRankColumns = 4;
constexpr std::size_t kMostSharesShown = 8;
constexpr std::size_t kMostStretches = 3;
constexpr std::size_t kLongestName = 40;

using Cells = std::vector<std::string>;

/// "1-4, 7".
std::string updates_text(const std::vector<int>& updates) {
  Cells stretches;
  for (std::size_t start = 0, end = 0; start < updates.size(); start = end) {
    for (++end; end < updates.size() && updates[end] <= updates[end - 1] + 1;) ++end;
    if (stretches.size() == kMostStretches) {
      return fmt::format("{}, ... {}", fmt::join(stretches, ", "), updates.back());
    }
    stretches.push_back(updates[start] == updates[end - 1]
                            ? fmt::to_string(updates[start])
                            : fmt::format("{}-{}", updates[start], updates[end - 1]));
  }
  return fmt::to_string(fmt::join(stretches, ", "));
}

std::string share_text(const Json& share) {
  if (share["kind"] == "none") return ".";
  if (share["kind"] != "known") return share["kind"] == "unknown" ? "?" : "-";
  return fmt::format("{:g}{}", share["weight"].get<double>(), share.contains("cause") ? "!" : "");
}

/// A long window has each run of equal weights once, as "1x16".
std::string window_text(const Json& shares) {
  Cells words;
  for (std::size_t start = 0, end = 0; start < shares.size(); start = end) {
    const bool folds = shares.size() > kMostSharesShown;
    for (++end; folds && end < shares.size() && shares[end] == shares[start];) ++end;
    words.push_back(share_text(shares[start]) +
                    (end - start > 1 ? fmt::format("x{}", end - start) : ""));
  }
  return shortened(fmt::to_string(fmt::join(words, " ")));
}

std::string parameters_text(const Json& row, std::size_t in_all) {
  const Json& names = row["parameters"];
  // The end of a long name says the most.
  std::string_view name = names[0].get_ref<const std::string&>();
  const std::size_t cut =
      name.size() > kLongestName ? name.find('.', name.size() - kLongestName) : 0;
  std::string text =
      cut == 0 || cut == name.npos ? shortened(name) : ".." + shortened(name.substr(cut));
  if (names.size() > 1) {
    text = names.size() == in_all ? fmt::format("all {}", in_all)
                                  : fmt::format("{} +{}", text, names.size() - 1);
  }
  return row.contains("on_rank") ? fmt::format("{}, on rank {}", text, row["on_rank"].get<int>())
                                 : text;
}

std::string scale_text(const Json& scale) {
  if (scale.is_null()) return "?";
  const std::string least = fmt::format("{:g}", scale[0].get<double>());
  return scale[0] == scale[1] ? least : fmt::format("{} to {:g}", least, scale[1].get<double>());
}

bool has_fault(const Json& row) {
  const auto is_wrong = [](const Json& share) { return share.contains("cause"); };
  return is_wrong(row["earlier"]) || std::ranges::any_of(row["ranks"], [&](const Json& shares) {
           return std::ranges::any_of(shares, is_wrong);
         });
}

}  // namespace

std::vector<std::string> gradient_table(const Json& account) {
  std::vector<Json> rows = account["rows"];
  std::ranges::stable_partition(rows, has_fault);
  std::set<std::string> names;
  for (const Json& row : rows) {
    for (const Json& name : row["parameters"]) names.insert(name.get<std::string>());
  }
  Cells lines;
  if (!rows.empty()) {
    const std::size_t ranks = std::min(rows[0]["ranks"].size(), kMostRankColumns);
    std::vector<Cells> table = {{"updates", "parameters"}};
    for (std::size_t rank = 0; rank < ranks; ++rank)
      table[0].push_back(fmt::format("rank {}", rank));
    table[0].insert(table[0].end(), {"earlier", "scale"});
    for (const Json& row : rows | std::views::take(kMostRows)) {
      Cells& cells = table.emplace_back(
          Cells{updates_text(row["updates"]), parameters_text(row, names.size())});
      for (std::size_t rank = 0; rank < ranks; ++rank)
        cells.push_back(window_text(row["ranks"][rank]));
      cells.insert(cells.end(), {share_text(row["earlier"]), scale_text(row["scale"])});
    }
    lines = aligned(table, 3);
    if (rows.size() > kMostRows || rows[0]["ranks"].size() > ranks) {
      lines.emplace_back("--html and --json have all rows and ranks.");
    }
    lines.emplace_back(
        "1 counted once   ! wrong   ? cannot tell   . no gradient   - need not count");
  }
  for (const Json& note : account["notes"]) lines.push_back(note);
  return lines;
}

}  // namespace derail::props::job
