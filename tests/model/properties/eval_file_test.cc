#include <bit>
#include <cmath>
#include <limits>
#include <tuple>

#include "model/checkpoint/eval_log.h"
#include "tests/model/properties/property.h"

namespace derail::testing {
namespace {

using Record = std::pair<Step, Metrics>;
/// A step, a metric's name, and the bits of its value.
using Results = std::vector<std::tuple<Step, std::string, std::uint64_t>>;

std::uint64_t bits_of(double value) {
  return std::isnan(value) ? 1 : std::bit_cast<std::uint64_t>(value);
}

Record any_record() {
  Record record{*rc::gen::oneOf(between(0, 100), between(0, std::numeric_limits<Step>::max() - 1)),
                {}};
  const auto any_bits = rc::gen::map(rc::gen::arbitrary<std::uint64_t>(), [](std::uint64_t bits) {
    return std::bit_cast<double>(bits);
  });
  const auto edges = rc::gen::element<double>(0.5, -0.0, NAN, INFINITY, -INFINITY, 5e-324, 1e308);
  const std::string name = *rc::gen::element("auc", "eval/loss", "a \"b\"\n", "é{", "}, \\");
  for (std::int64_t count = *between(1, 3); count > 0; --count) {
    record.second.emplace_back(name + std::to_string(count), *rc::gen::oneOf(edges, any_bits));
  }
  return record;
}

void add_results(const Record& record, Results& results) {
  for (const auto& [name, value] : record.second) {
    results.emplace_back(record.first, name, bits_of(value));
  }
}

Results results_in(const EvalLog& log) {
  Results results;
  for (const EvalResult& result : log.results) {
    results.emplace_back(result.step, log.metrics.at(result.metric), bits_of(result.value));
  }
  return results;
}

std::string line_without_end(const Record& record) {
  const std::string line = format_eval_line(record.first, record.second);
  return line.substr(0, line.size() - 1);
}

TEST(EvalFileProperty, EveryRecordReadsBackBitForBitHoweverItsLineEnds) {
  expect_property(300, [] {
    const auto any_line = [] {
      Record record = any_record();
      return std::pair(record, std::string(*rc::gen::element("\n", "\r\n", "", " \n\n")));
    };
    std::string text = yes_or_no("byte order mark") ? "\xEF\xBB\xBF" : "";
    Results expected;
    for (const auto& [record, end] : list_of("lines", 10, any_line)) {
      text += line_without_end(record) + end;
      add_results(record, expected);
    }
    const EvalLog log = parse_eval_log(text, "evals");
    RC_ASSERT(results_in(log) == expected);
    RC_ASSERT(log.torn_lines.empty());
  });
}

TEST(EvalFileProperty, TearsHideNoWholeRecordAndOnlyOneAtTheEndIsLive) {
  expect_property(500, [] {
    // With the bytes that are written, or 0 for all.
    const auto any_write = [] {
      Record record = any_record();
      const auto torn_at = between(1, std::ssize(line_without_end(record)) - 1);
      return std::pair(record, *rc::gen::oneOf(rc::gen::just<std::int64_t>(0), torn_at));
    };
    std::string text;
    Results expected;
    bool ends_torn = false;
    for (const auto& [record, torn_at] : list_of("writes", 10, any_write)) {
      ends_torn = torn_at > 0;
      text +=
          ends_torn ? line_without_end(record).substr(0, torn_at) : line_without_end(record) + "\n";
      if (!ends_torn) add_results(record, expected);
    }
    const EvalLog log = parse_eval_log(text, "evals");
    RC_ASSERT(results_in(log) == expected);
    RC_ASSERT(log.has_live_tear({}) == ends_torn);
  });
}

}  // namespace
}  // namespace derail::testing
