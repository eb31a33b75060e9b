#include "sim/job/pattern.h"

#include <algorithm>
#include <cctype>

namespace derail::sim::job {

std::string name_pattern(std::string_view name) {
  constexpr std::string_view kTemporary = "tmp";
  constexpr std::size_t kShortestRandomPart = 6;
  const auto is_digit = [](unsigned char c) { return std::isdigit(c) != 0; };
  const auto is_word = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  const auto is_hex = [](unsigned char c) {
    return std::isdigit(c) != 0 || (c >= 'a' && c <= 'f');
  };
  const auto is_alnum = [](unsigned char c) { return std::isalnum(c) != 0; };
  const auto length_of = [&](const auto& belongs) -> std::size_t {
    return std::ranges::find_if_not(name, belongs) - name.begin();
  };
  std::string pattern;
  while (!name.empty()) {
    if (name.starts_with(kTemporary) &&
        length_of(is_word) >= kTemporary.size() + kShortestRandomPart) {
      pattern.append(kTemporary);
      name.remove_prefix(length_of(is_word));
    } else if (const std::size_t hex = length_of(is_hex);
               hex >= kShortestRandomPart && hex == length_of(is_alnum) &&
               (pattern.empty() || !is_alnum(pattern.back()))) {
      pattern += 'N';
      name.remove_prefix(hex);
    } else if (is_digit(name[0])) {
      pattern += 'N';
      name.remove_prefix(length_of(is_digit));
    } else {
      pattern += name[0];
      name.remove_prefix(1);
    }
  }
  return pattern;
}

}  // namespace derail::sim::job
