#include "model/checkpoint/foreign/python_json.h"

#include <fmt/format.h>
#include <rapidjson/error/en.h>
#include <rapidjson/reader.h>

#include <algorithm>
#include <cmath>
#include <optional>
#include <vector>

#include "model/env/files.h"
#include "model/text/json.h"
#include "model/text/words.h"

namespace derail {
namespace {

constexpr std::uint64_t kJsonBlockBytes = 4 << 20;

// NOLINTBEGIN(readability-identifier-naming): RapidJSON names these members.

class BlockStream {
 public:
  using Ch = char;

  explicit BlockStream(Reader& reader) : reader_(reader) {
    refill();
    at_ = block_.size() - without_byte_order_mark(block_).size();
  }

  Ch Peek() const { return block_[at_]; }
  Ch Take() {
    const Ch taken = block_[at_];
    if (at_ == block_.size()) return taken;
    if (++at_ == block_.size()) refill();
    return taken;
  }
  std::size_t Tell() const { return start_ + at_; }

  // The parser names these, but calls them only to parse in place.
  Ch* PutBegin() { return nullptr; }
  void Put(Ch /*unused*/) {}
  std::size_t PutEnd(Ch* /*unused*/) { return 0; }

 private:
  void refill() {
    start_ += block_.size();
    at_ = 0;
    block_.resize(std::min(kJsonBlockBytes, reader_.size() - start_));
    block_.resize(read_fully(reader_, start_, block_));
  }

  Reader& reader_;
  std::string block_;
  std::uint64_t start_ = 0;
  std::size_t at_ = 0;
};

class LeafHandler : public rapidjson::BaseReaderHandler<rapidjson::UTF8<>, LeafHandler> {
 public:
  explicit LeafHandler(const JsonVisitor& visit) : visit_(visit) {}

  bool Null() { return leaf(std::nan("")); }
  bool Bool(bool value) { return leaf(value); }
  bool Int(int value) { return Double(value); }
  bool Uint(unsigned value) { return Double(value); }
  bool Int64(std::int64_t value) { return Double(static_cast<double>(value)); }
  bool Uint64(std::uint64_t value) { return Double(static_cast<double>(value)); }
  bool Double(double value) { return leaf(value); }
  bool String(const char* text, rapidjson::SizeType size, bool /*copy*/) {
    return leaf(std::string_view(text, size));
  }
  bool Key(const char* text, rapidjson::SizeType size, bool /*copy*/) {
    keys_.back().assign(text, size);
    return true;
  }
  bool StartObject() { return open(std::nullopt); }
  bool StartArray() { return open(0); }
  bool EndObject(rapidjson::SizeType /*count*/) { return close(); }
  bool EndArray(rapidjson::SizeType /*count*/) { return close(); }

 private:
  void begin_value() {
    if (!next_index_.empty() && next_index_.back()) {
      keys_.back() = std::to_string((*next_index_.back())++);
    }
  }
  bool leaf(const JsonLeaf& value) {
    if (!visit_) return true;
    begin_value();
    visit_(keys_, value);
    return true;
  }
  bool open(std::optional<std::uint64_t> first_index) {
    begin_value();
    keys_.emplace_back();
    next_index_.push_back(first_index);
    return keys_.size() <= kMaxJsonDepth;
  }
  bool close() {
    keys_.pop_back();
    next_index_.pop_back();
    return true;
  }

  const JsonVisitor& visit_;
  std::vector<std::string> keys_;
  /// Nothing for an object.
  std::vector<std::optional<std::uint64_t>> next_index_;
};

// NOLINTEND(readability-identifier-naming)

}  // namespace

void scan_python_json(Storage& storage, const std::string& path, const JsonVisitor& visit) {
  const auto file = storage.open(path);
  BlockStream stream(*file);
  LeafHandler handler(visit);
  const rapidjson::ParseResult result =
      rapidjson::Reader()
          .Parse<rapidjson::kParseNanAndInfFlag | rapidjson::kParseFullPrecisionFlag>(stream,
                                                                                      handler);
  if (result.Code() == rapidjson::kParseErrorTermination) {
    throw Error(fmt::format("{}: it is nested deeper than the limit of {}", path, kMaxJsonDepth));
  }
  // The parser takes a NUL for the end.
  if (result.IsError() || stream.Tell() != file->size()) {
    throw Error(fmt::format(
        "{}: it is not valid JSON at byte {}: {}", path, stream.Tell(),
        result.IsError() ? rapidjson::GetParseError_En(result.Code()) : "Zeros follow its end."));
  }
}

}  // namespace derail
