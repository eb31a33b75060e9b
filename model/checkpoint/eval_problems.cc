#include "model/checkpoint/eval_problems.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <ranges>

#include "model/checkpoint/format/record_scanner.h"
#include "model/text/words.h"

namespace derail {
namespace {

constexpr std::size_t kMaxLinesNamed = 5;

std::size_t count_records(std::string_view eval_text) {
  std::size_t count = 0;
  scan_records(eval_text, [&](const EvalRecord&) { ++count; });
  return count;
}

}  // namespace

std::optional<std::string> why_not_json_lines(const EvalLog& log) {
  // Taking out blanks, line ends and zeros mends no tear. If it shows more records, they were there
  // all along, in a form that is not read.
  std::string packed(without_byte_order_mark(log.text));
  std::erase_if(packed, [](unsigned char byte) { return byte <= ' '; });
  const bool is_wrapped = packed.starts_with("[{");
  if (log.torn_lines.empty() && !is_wrapped) return std::nullopt;
  const auto refusal = [&](std::string_view cause) {
    return fmt::format("{}: {}. Write one JSON object a line, in UTF-8.", log.path, cause);
  };
  const std::size_t records = count_records(log.text);
  if (is_wrapped || count_records(packed) > records) {
    return refusal("it has records in another format");
  }
  // A write that was cut short leaves the start of a record, or zeros in its place.
  const std::size_t key = packed.find_first_not_of('{');
  const bool may_be_cut =
      key == std::string::npos || (key > 0 && packed[key] == '"') || log.text.starts_with('\0');
  if (records == 0 && !may_be_cut) return refusal("it has no record");
  return std::nullopt;
}

std::optional<std::string> dead_tear_warning(const EvalLog& log) {
  if (log.torn_lines.empty()) return std::nullopt;
  return fmt::format("{}: passing over what is torn in line{} {}{}; every whole record counts",
                     log.path, log.torn_lines.size() > 1 ? "s" : "",
                     fmt::join(log.torn_lines | std::views::take(kMaxLinesNamed), ", "),
                     log.torn_lines.size() > kMaxLinesNamed ? " and more" : "");
}

}  // namespace derail
