#include "props/findings/listing.h"

#include <algorithm>
#include <charconv>
#include <map>
#include <ranges>
#include <set>
#include <vector>

#include "model/text/words.h"

namespace derail::props {
namespace {

constexpr std::size_t kMostPlacesListed = 6;
constexpr std::size_t kLinesAroundPlace = 3;
constexpr std::size_t kMostOutputLines = 40;
constexpr std::size_t kLongestListedLine = 400;

struct SourcePlace {
  std::string file;
  std::size_t line = 0;
};

std::vector<std::string_view> split_lines(std::string_view text) {
  std::vector<std::string_view> lines;
  for (const auto range : std::views::split(text, '\n')) {
    std::string_view& line = lines.emplace_back(range.begin(), range.end());
    if (line.ends_with('\r')) line.remove_suffix(1);
  }
  if (!lines.empty() && lines.back().empty()) lines.pop_back();
  return lines;
}

std::string listed(std::string_view line) {
  return shortened(replaced(std::string(line), "\t", "    "), kLongestListedLine);
}

/// A name may have spaces, so each place comes once for each word with which it could begin, the
/// longest name first.
void add_places(std::string_view text, std::vector<std::vector<SourcePlace>>& places) {
  constexpr std::string_view kEnding = ".py";
  constexpr std::string_view kInTraceback = "\", line ";
  for (std::size_t end = 0; (end = text.find(kEnding, end)) != std::string_view::npos;) {
    end += kEnding.size();
    std::string_view rest = text.substr(end);
    if (!rest.starts_with(':') && !rest.starts_with(kInTraceback)) continue;
    rest.remove_prefix(rest.starts_with(':') ? 1 : kInTraceback.size());
    std::size_t line = 0;
    std::from_chars(rest.data(), rest.data() + rest.size(), line);
    if (line == 0) continue;
    auto& readings = places.emplace_back();
    for (std::size_t start = end - std::min(end, kLongestListedLine); start < end; ++start) {
      if (start > 0 && text[start - 1] != ' ' && text[start - 1] != '"') continue;
      readings.push_back({std::string(text.substr(start, end - start)), line});
    }
  }
}

Json lines_around(std::string_view text, const std::set<std::size_t>& marked) {
  const std::vector<std::string_view> all = split_lines(without_byte_order_mark(text));
  Json lines = Json::array();
  std::size_t number = 1;
  for (const std::size_t place : marked) {
    number = std::max(number, place - std::min(place, kLinesAroundPlace));
    for (; number <= std::min(all.size(), place + kLinesAroundPlace); ++number) {
      lines.push_back({{"number", number},
                       {"text", listed(all[number - 1])},
                       {"marked", marked.contains(number)}});
    }
  }
  return lines;
}

}  // namespace

Json source_listings(std::span<const std::string> story, const SourceReader& read) {
  std::vector<std::vector<SourcePlace>> places;
  for (const std::string& text : story) {
    for (const std::string_view line : split_lines(text)) add_places(line, places);
  }
  std::map<std::string, std::string> texts;
  std::map<std::string, std::set<std::size_t>> marked;
  std::size_t count = 0;
  // A story ends with what went wrong.
  for (const auto& readings : places | std::views::reverse) {
    if (count == kMostPlacesListed) break;
    for (const auto& [file, line] : readings) {
      const auto [text, is_new] = texts.try_emplace(file);
      if (is_new) text->second = read(file);
      if (line > split_lines(text->second).size()) continue;
      count += marked[file].insert(line).second ? 1 : 0;
      break;
    }
  }
  Json listings = Json::array();
  for (const auto& [file, lines] : marked) {
    listings.push_back({{"title", file}, {"lines", lines_around(texts[file], lines)}});
  }
  return listings;
}

Json output_listing(std::string title, std::string_view output) {
  const std::vector<std::string_view> all = split_lines(output);
  const std::size_t shown = std::min(all.size(), kMostOutputLines);
  if (shown < all.size()) title += " (the last " + counted(shown, "line") + ")";
  Json lines = Json::array();
  for (const std::string_view line : std::span(all).last(shown)) {
    // As a terminal leaves a progress bar.
    lines.push_back({{"text", listed(line.substr(line.rfind('\r') + 1))}});
  }
  return {{"title", title}, {"lines", lines}};
}

}  // namespace derail::props
