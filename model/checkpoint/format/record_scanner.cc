#include "model/checkpoint/format/record_scanner.h"

#include <charconv>
#include <cmath>
#include <limits>

#include "model/text/json.h"

namespace derail {
namespace {

class Scanner {
 public:
  Scanner(std::string_view text, std::vector<NumberMember>& members)
      : text_(text), members_(members) {}

  std::size_t position() const { return at_; }

  bool value(int depth) {
    if (depth > kMaxJsonDepth) return false;
    if (take("{")) return sequence("}", [&] { return member(depth); });
    if (take("[")) return sequence("]", [&] { return value(depth + 1); });
    return string() || number() || take("true") || take("false");
  }

 private:
  char next() const { return at_ < text_.size() ? text_[at_] : '\0'; }

  bool take(std::string_view word) {
    if (next() != word.front() || !text_.substr(at_).starts_with(word)) return false;
    at_ += word.size();
    return true;
  }

  void skip_spaces() {
    while (next() == ' ' || next() == '\t') ++at_;
  }

  template <typename Item>
  bool sequence(std::string_view closer, Item item) {
    skip_spaces();
    if (take(closer)) return true;
    do {
      skip_spaces();
      if (!item()) return false;
      skip_spaces();
    } while (take(","));
    return take(closer);
  }

  bool member(int depth) {
    const std::size_t key_start = at_ + 1;
    if (!string()) return false;
    const std::string_view key = text_.substr(key_start, at_ - key_start - 1);
    skip_spaces();
    if (!take(":")) return false;
    skip_spaces();
    // Python's json.dumps(default=str) puts a NumPy number in quotes.
    const std::size_t before = at_;
    const bool quoted = take("\"");
    const std::size_t start = at_;
    const bool is_number = number();
    const std::string_view literal = text_.substr(start, at_ - start);
    if (!is_number || (quoted && !take("\""))) {
      at_ = before;
      return value(depth + 1);
    }
    if (depth == 0) members_.push_back({key, literal});
    return true;
  }

  bool string() {
    if (next() != '"') return false;
    for (std::size_t end = at_ + 1; end < text_.size(); ++end) {
      if (static_cast<unsigned char>(text_[end]) < ' ') break;
      if (text_[end] == '\\') {
        ++end;
      } else if (text_[end] == '"') {
        at_ = end + 1;
        return true;
      }
    }
    return false;
  }

  bool digits() {
    const std::size_t start = at_;
    while (next() >= '0' && next() <= '9') ++at_;
    return at_ > start;
  }

  bool exponent() {
    if (!take("e") && !take("E")) return true;
    if (!take("+")) take("-");
    return digits();
  }

  bool number() {
    if (take("null") || take("NaN")) return true;
    const std::size_t start = at_;
    take("-");
    if (take("Infinity") || (digits() && (!take(".") || digits()) && exponent())) return true;
    at_ = start;
    return false;
  }

  std::string_view text_;
  std::vector<NumberMember>& members_;
  std::size_t at_ = 0;
};

}  // namespace

std::optional<std::size_t> scan_record(std::string_view text, std::vector<NumberMember>& members) {
  members.clear();
  Scanner scanner(text, members);
  if (!scanner.value(0)) return std::nullopt;
  return scanner.position();
}

double number_of(std::string_view literal) {
  double value = std::numeric_limits<double>::quiet_NaN();
  const auto result = std::from_chars(literal.data(), literal.data() + literal.size(), value);
  if (result.ec != std::errc::result_out_of_range) return value;
  const bool tiny = literal.find('-', 1) != std::string_view::npos;
  return std::copysign(tiny ? 0 : HUGE_VAL, literal.front() == '-' ? -1 : 1);
}

}  // namespace derail
