#include "model/text/words.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <numeric>

#include "model/env/error.h"

namespace derail {
namespace {

bool same_letter(unsigned char a, unsigned char b) { return std::tolower(a) == std::tolower(b); }

std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 1; j <= b.size(); ++j) {
      const std::size_t replaced = diagonal + (same_letter(letter, b[j - 1]) ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

std::optional<std::string_view> nearest_word(std::string_view word,
                                             const std::vector<std::string_view>& candidates) {
  constexpr std::size_t kLongestWord = 100;
  if (word.size() > kLongestWord) return std::nullopt;
  std::optional<std::string_view> nearest;
  std::size_t too_far = std::max<std::size_t>(2, word.size() / 4) + 1;
  for (const std::string_view candidate : candidates) {
    const std::size_t distance = edit_distance(word, candidate);
    if (distance < too_far && distance < candidate.size()) {
      nearest = candidate;
      too_far = distance;
    }
  }
  return nearest;
}

std::string unknown_word(std::string_view kind, std::string_view word,
                         const std::vector<std::string_view>& candidates) {
  constexpr std::size_t kMostListed = 20;
  const std::string unknown = fmt::format("unknown {} \"{}\"", kind, shortened(word));
  if (const auto nearest = nearest_word(word, candidates)) {
    return fmt::format("{}; did you mean \"{}\"?", unknown, *nearest);
  }
  if (candidates.empty() || candidates.size() > kMostListed) return unknown;
  return fmt::format("{}; the choices are {}", unknown, fmt::join(candidates, ", "));
}

std::string shortened(std::string_view text, std::size_t most) {
  std::string result;
  for (const unsigned char c : text) {
    const bool continues_a_character = (c & 0xC0) == 0x80;
    if (result.size() >= most + (continues_a_character ? 3 : 0)) return result + "...";
    if (c < 0x20 || c == 0x7F) {
      result += fmt::format("\\x{:02x}", c);
    } else {
      result += static_cast<char>(c);
    }
  }
  return result;
}

std::string counted(std::uint64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string replaced(std::string text, std::string_view word, std::string_view value) {
  for (std::size_t at = 0; (at = text.find(word, at)) != std::string::npos; at += value.size()) {
    text.replace(at, word.size(), value);
  }
  return text;
}

std::string_view without_byte_order_mark(std::string_view text) {
  constexpr std::string_view kMark = "\xEF\xBB\xBF";
  return text.starts_with(kMark) ? text.substr(kMark.size()) : text;
}

std::chrono::milliseconds parse_duration(std::string_view text, std::string_view place) {
  constexpr double kYearMs = 365 * 24 * 3600e3;
  double amount = 0;
  const char* const end = text.data() + text.size();
  const auto parsed = std::from_chars(text.data(), end, amount);
  const std::string_view unit(parsed.ptr, end);
  const double unit_ms = unit == "ms"                  ? 1
                         : unit == "s" || unit.empty() ? 1e3
                         : unit == "m"                 ? 60e3
                         : unit == "h"                 ? 3600e3
                                                       : 0;
  const double total_ms = amount * unit_ms;
  if (!(total_ms >= 1 && total_ms <= kYearMs)) {
    throw UsageError(fmt::format("{}: \"{}\" is no length of time; write it like 60s, 5m or 1h",
                                 place, shortened(text)));
  }
  return std::chrono::milliseconds(std::llround(total_ms));
}

}  // namespace derail
