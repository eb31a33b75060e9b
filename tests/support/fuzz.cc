#include "tests/support/fuzz.h"

#include <algorithm>
#include <array>
#include <random>
#include <string_view>

namespace derail::testing {
namespace {

using namespace std::string_view_literals;

constexpr std::array kTokens = {"\0"sv, "\""sv, "\\"sv,  "{"sv, "}"sv,    "["sv,   "]"sv,   ","sv,
                                "\n"sv, "/*"sv, "../"sv, "-"sv, "null"sv, "NaN"sv, "\xFF"sv};
constexpr std::array kNumbers = {
    "0"sv, "-1"sv, "0.5"sv, "1e999"sv, "4294967296"sv, "9223372036854775807"sv, "[]"sv, "\"\""sv};

void mutate(std::string& text, std::mt19937_64& random) {
  const std::size_t at = random() % (text.size() + 1);
  const std::size_t length = 1 + random() % 16;
  switch (random() % 6) {
    case 0:
      if (at < text.size()) text[at] = static_cast<char>(text[at] ^ (1 << random() % 8));
      break;
    case 1:
      text.erase(at, length);
      break;
    case 2:
      text.resize(at);
      break;
    case 3:
      text.insert(at, text.substr(random() % (text.size() + 1), length));
      break;
    case 4:
      text.insert(at, kTokens[random() % kTokens.size()]);
      break;
    default:
      constexpr std::string_view kDigits = "0123456789";
      const std::size_t start = std::min(text.find_first_of(kDigits, at), text.size());
      text.replace(start, text.find_first_not_of(kDigits, start) - start,
                   kNumbers[random() % kNumbers.size()]);
  }
}

}  // namespace

std::vector<std::string> mutations(const std::string& sample, int count, std::uint64_t seed) {
  std::mt19937_64 random(seed);
  std::vector<std::string> results(count, sample);
  for (std::string& text : results) {
    for (auto changes = 1 + random() % 3; changes > 0; --changes) mutate(text, random);
  }
  return results;
}

}  // namespace derail::testing
