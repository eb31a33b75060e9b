#include "model/checkpoint/format/record_scanner.h"

#include <fmt/format.h>
#include <gtest/gtest.h>

namespace derail {
namespace {

/// As "key=value ...", or "torn".
std::string numbers_in(std::string_view record) {
  std::vector<NumberMember> members;
  if (scan_record(record, members) != record.size()) return "torn";
  std::string text;
  for (const NumberMember& member : members) {
    text += fmt::format("{}={} ", member.key, number_of(member.literal));
  }
  return text;
}

TEST(RecordScanner, ReadsWhatPythonWrites) {
  EXPECT_EQ(numbers_in(R"({"a": NaN, "b": -Infinity, "c": null, "d": "0.5", "e": 1e-07})"),
            "a=nan b=-inf c=nan d=0.5 e=1e-07 ");
  EXPECT_EQ(numbers_in(R"({"path": "x\udc80\\u\"", "\u00e9": 2})"), R"(\u00e9=2 )");
}

TEST(RecordScanner, TakesOnlyTheRecordsOwnNumbers) {
  EXPECT_EQ(numbers_in(R"({"a": {"b": 1}, "c": [2, "3"], "d": "4x", "e": true, "f": 5})"), "f=5 ");
  EXPECT_EQ(numbers_in(R"([{"a": 1}, 2])"), "");
}

TEST(RecordScanner, EveryCutOfARecordIsTorn) {
  const std::string_view record = R"({"global_step": 10, "n": {"x": "\u00e9"}, "auc": Infinity})";
  for (std::size_t size = 1; size < record.size(); ++size) {
    std::vector<NumberMember> members;
    EXPECT_FALSE(scan_record(record.substr(0, size), members)) << size;
  }
}

}  // namespace
}  // namespace derail
