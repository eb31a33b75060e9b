#include "model/checkpoint/format/record_scanner.h"

#include <rapidjson/memorystream.h>
#include <rapidjson/reader.h>

#include <charconv>
#include <cmath>
#include <limits>

#include "model/text/json.h"

namespace derail {
namespace {

// The methods have RapidJSON's names.

/// Hides each \u, since Python writes lone surrogates and RapidJSON would call that record torn.
struct RecordInput : rapidjson::MemoryStream {
  using MemoryStream::MemoryStream;
  char Peek() const {
    const char next = MemoryStream::Peek();
    return next == 'u' && src_ != begin_ && src_[-1] == '\\' ? '/' : next;
  }
};

bool is_number(std::string_view text) {
  double value = 0;
  const char* end = text.data() + text.size();
  return text == "null" || (!text.empty() && std::from_chars(text.data(), end, value).ptr == end);
}

class MemberCollector : public rapidjson::BaseReaderHandler<rapidjson::UTF8<>, MemberCollector> {
 public:
  MemberCollector(std::string_view text, std::vector<NumberMember>& members)
      : text_(text), input_(text.data(), text.size()), members_(members) {}

  std::optional<std::size_t> scan() {
    constexpr unsigned kDialect = rapidjson::kParseNanAndInfFlag |
                                  rapidjson::kParseNumbersAsStringsFlag |
                                  rapidjson::kParseStopWhenDoneFlag;
    if (rapidjson::Reader().Parse<kDialect>(input_, *this).IsError()) return std::nullopt;
    return input_.Tell();
  }

  bool Default() {
    read_ = input_.Tell();
    return true;
  }
  bool Null() { return add("null"); }
  bool RawNumber(const char* /*text*/, std::size_t size, bool /*copy*/) {
    return add(text_.substr(input_.Tell() - size, size));
  }
  bool String(const char* /*text*/, std::size_t /*size*/, bool /*copy*/) {
    // Python's json.dumps(default=str) puts a NumPy number in quotes.
    return is_number(quoted()) ? add(quoted()) : Default();
  }
  bool Key(const char* /*text*/, std::size_t /*size*/, bool /*copy*/) {
    key_ = quoted();
    return Default();
  }
  bool StartObject() { return StartArray(); }
  bool StartArray() { return ++depth_ <= kMaxJsonDepth && Default(); }
  bool EndObject(std::size_t size) { return EndArray(size); }
  bool EndArray(std::size_t /*size*/) {
    --depth_;
    key_.reset();
    return Default();
  }

 private:
  /// The string that has just been read, as it is written.
  std::string_view quoted() const {
    const std::size_t start = text_.find('"', read_) + 1;
    return text_.substr(start, input_.Tell() - 1 - start);
  }

  bool add(std::string_view literal) {
    if (depth_ == 1 && key_) members_.push_back({*key_, literal});
    return Default();
  }

  std::string_view text_;
  RecordInput input_;
  std::vector<NumberMember>& members_;
  /// Where the previous event ended.
  std::size_t read_ = 0;
  std::optional<std::string_view> key_;
  int depth_ = 0;
};

}  // namespace

std::optional<std::size_t> scan_record(std::string_view text, std::vector<NumberMember>& members) {
  members.clear();
  return MemberCollector(text, members).scan();
}

double number_of(std::string_view literal) {
  double value = std::numeric_limits<double>::quiet_NaN();
  const auto result = std::from_chars(literal.data(), literal.data() + literal.size(), value);
  if (result.ec != std::errc::result_out_of_range) return value;
  const bool tiny = literal.find('-', 1) != std::string_view::npos;
  return std::copysign(tiny ? 0 : HUGE_VAL, literal.front() == '-' ? -1 : 1);
}

}  // namespace derail
