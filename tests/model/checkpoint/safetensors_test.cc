#include "model/checkpoint/format/safetensors.h"

#include <gmock/gmock.h>

#include <cstring>

#include "tests/support/fuzz.h"

namespace derail {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

/// Claims `size` bytes, of which `bytes` are the first.
class TextReader final : public Reader {
 public:
  TextReader(std::string bytes, std::uint64_t size) : bytes_(std::move(bytes)), size_(size) {}
  std::uint64_t size() const override { return size_; }
  std::size_t read_at(std::uint64_t offset, std::span<char> into) override {
    return offset < bytes_.size() ? bytes_.copy(into.data(), into.size(), offset) : 0;
  }

 private:
  std::string bytes_;
  std::uint64_t size_;
};

SafetensorsHeader read(const std::string& bytes) {
  TextReader reader(bytes, bytes.size());
  return read_safetensors_header(reader, "w.safetensors");
}

std::string length_prefix(std::uint64_t length) {
  std::string bytes(sizeof length, '\0');
  std::memcpy(bytes.data(), &length, sizeof length);
  return bytes;
}

std::string safetensors_of(const std::string& json, std::size_t data_bytes) {
  return length_prefix(json.size()) + json + std::string(data_bytes, 'x');
}

std::string sample() {
  SafetensorsHeader header{{{"a \"b\"", "F32", {2, 3}}, {"none", "BF16", {0}}, {"one", "I64", {}}},
                           {{"format", "pt"}}};
  return lay_out_safetensors(header) + std::string(32, 'x');
}

TEST(Safetensors, ReadsWhatItLaysOut) {
  const SafetensorsHeader header = read(sample());
  ASSERT_EQ(header.tensors.size(), 3);
  EXPECT_EQ(header.tensors[0].name, "a \"b\"");
  EXPECT_THAT(header.tensors[0].shape, ElementsAre(2, 3));
  EXPECT_EQ(header.tensors[0].offset % 8, 0);
  EXPECT_EQ(header.tensors[1].size_bytes, 0);
  EXPECT_EQ(header.tensors[2].offset, sample().size() - 8);
  EXPECT_EQ(header.metadata.at("format"), "pt");
}

TEST(Safetensors, RefusesToWriteOneNameTwice) {
  SafetensorsHeader header{{{"a", "F32", {1}}, {"a", "F32", {1}}}};
  EXPECT_THAT([&] { lay_out_safetensors(header); }, ThrowsMessage<Error>(HasSubstr("is taken")));
}

TEST(Safetensors, NamesTheFileAndTheCause) {
  const auto one = [](std::string_view dtype, std::string_view shape, std::string_view offsets) {
    return fmt::format(R"({{"t":{{"dtype":"{}","shape":{},"data_offsets":{}}}}})", dtype, shape,
                       offsets);
  };
  const std::pair<std::string, std::string> cases[] = {
      {"abc", "too few"},
      {length_prefix(1ULL << 62) + "{}", "the whole file has 10"},
      {safetensors_of("[]", 0), "object"},
      {safetensors_of(one("F33", "[1]", "[0,4]"), 4), "unknown dtype"},
      {safetensors_of(one("F32", "[2]", "[0,4]"), 4), "needs 8 bytes"},
      {safetensors_of(one("F32", "[4611686018427387904,8]", "[0,0]"), 0), "impossible shape"},
      {safetensors_of(one("F32", "[-1]", "[0,4]"), 4), "shape"},
      {safetensors_of(one("F32", "[1]", "[4,8]"), 8), "starts at byte"},
      {safetensors_of(one("F32", "[1]", "[0,4]"), 3), "but the file has"},
      {safetensors_of(one("F32", "[1]", "[0,4]"), 5), "but the file has"}};
  for (const auto& [bytes, cause] : cases) {
    EXPECT_THAT([&] { read(bytes); },
                ThrowsMessage<Error>(AllOf(HasSubstr("w.safetensors"), HasSubstr(cause))));
  }
}

TEST(Safetensors, RefusesAHugeHeaderUnread) {
  TextReader reader(length_prefix(1ULL << 40), 1ULL << 41);
  EXPECT_THAT([&] { read_safetensors_header(reader, "w"); },
              ThrowsMessage<Error>(HasSubstr("the limit is")));
}

TEST(Safetensors, DamagedHeadersAreRefusedOrStayInsideTheFile) {
  int refused = 0;
  for (const std::string& bytes : testing::mutations(sample(), 2000)) {
    try {
      for (const StoredTensor& tensor : read(bytes).tensors) {
        EXPECT_LE(tensor.offset + tensor.size_bytes, bytes.size());
      }
    } catch (const Error&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 1000);
}

}  // namespace
}  // namespace derail
