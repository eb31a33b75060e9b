#include "props/suites/checkpoint/eval_file.h"

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <string_view>

namespace derail::props {
namespace {

std::string_view without_spaces(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
  return text.substr(0, text.find_last_not_of(' ') + 1);
}

/// Reads `"name": number, ...`, which is all that a suite ever appends. Where the parts of two
/// lines meet, a space may be missing or doubled.
std::optional<EvalRecord> read_record(std::string_view members) {
  EvalRecord record;
  while (!members.empty()) {
    const std::size_t comma = std::min(members.find(','), members.size());
    const std::string_view member = without_spaces(members.substr(0, comma));
    if (comma + 1 == members.size()) return std::nullopt;
    members.remove_prefix(std::min(comma + 1, members.size()));
    const std::size_t colon = member.find("\":");
    if (!member.starts_with('"') || colon == std::string_view::npos ||
        member.find('\0') != std::string_view::npos) {
      return std::nullopt;
    }
    const std::string value(without_spaces(member.substr(colon + 2)));
    char* end = nullptr;
    double number = std::strtod(value.c_str(), &end);
    if (value == "null") {
      number = std::numeric_limits<double>::quiet_NaN();
    } else if (value.empty() || *end != '\0') {
      return std::nullopt;
    }
    record.metrics[std::string(member.substr(1, colon - 1))] = number;
  }
  const auto step = record.metrics.extract("global_step");
  if (!step || !(step.mapped() >= 0 && step.mapped() < 1e18)) return std::nullopt;
  record.step = static_cast<Step>(step.mapped());
  return record;
}

/// Where the last byte that is no blank ends.
std::size_t end_of_ink(std::string_view text) { return text.find_last_not_of(" \r\n") + 1; }

}  // namespace

EvalFile EvalFile::followed_by(std::string new_text, Moment now, bool for_want_of_fsync) const {
  EvalFile next{.text = std::move(new_text)};
  const std::size_t same = std::ranges::mismatch(text, next.text).in1 - text.begin();
  next.rewritten = same < text.size() ? now : rewritten;
  next.overwritten = same < text.size() && !for_want_of_fsync ? now : overwritten;
  for (const EvalRecord& record : records) {
    if (record.end <= same) next.records.push_back(record);
  }
  const std::string_view all = next.text;
  const auto end_of_records = [&] { return next.records.empty() ? 0 : next.records.back().end; };
  for (std::size_t open = all.find('{', end_of_records()); open != std::string_view::npos;
       open = all.find('{', open + 1)) {
    const std::size_t close = all.find_first_of("{}\n", open + 1);
    if (close == std::string_view::npos || all[close] != '}') continue;
    if (auto record = read_record(all.substr(open + 1, close - open - 1))) {
      record->end = close + 1;
      record->begun = open < same ? unfinished_since : now;
      record->written = now;
      next.records.push_back(std::move(*record));
    }
  }
  const std::size_t ink = end_of_ink(all);
  if (ink > end_of_records()) {
    next.unfinished_since = torn_since ? unfinished_since : now;
    next.torn_since = torn_since && ink == end_of_ink(text) && ink <= same ? *torn_since : now;
  }
  return next;
}

}  // namespace derail::props
