#include "model/checkpoint/eval_log.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <unordered_map>

#include "model/checkpoint/format/record_scanner.h"
#include "model/checkpoint/store/eval_file.h"
#include "model/env/files.h"
#include "model/env/probe.h"
#include "model/text/json.h"
#include "model/text/words.h"

namespace derail {
namespace {

constexpr std::string_view kStepKey = "global_step";
constexpr std::string_view kBlanks = " \t\r";
constexpr std::size_t kMaxTornLinesListed = 100;

std::optional<Step> step_of(std::string_view literal) {
  Step step = 0;
  const char* end = literal.data() + literal.size();
  const auto result = std::from_chars(literal.data(), end, step);
  if (result.ec == std::errc() && result.ptr == end) return step;
  const double value = number_of(literal);
  if (value == std::floor(value) && std::abs(value) < 1e18) return static_cast<Step>(value);
  return std::nullopt;
}

std::string unescaped(std::string_view key) {
  if (key.find('\\') == std::string_view::npos) return std::string(key);
  try {
    return parse_json(fmt::format("\"{}\"", key), "").get<std::string>();
  } catch (const UsageError&) {
    return std::string(key);
  }
}

class LogParser {
 public:
  explicit LogParser(EvalLog& log) : log_(log), text_(log.text) {}

  void parse() {
    std::string_view rest = without_byte_order_mark(text_);
    for (std::size_t number = 1; !rest.empty(); ++number) {
      const std::size_t length = std::min(rest.find('\n'), rest.size());
      parse_line(rest.substr(0, length), number);
      rest.remove_prefix(std::min(length + 1, rest.size()));
    }
  }

 private:
  std::size_t offset_of(std::string_view part) const { return part.data() - text_.data(); }

  // A line holds several records where a newline was lost, and a tear can come before any of them.
  void parse_line(std::string_view line, std::size_t number) {
    line = line.substr(0, line.find_last_not_of(kBlanks) + 1);
    bool torn = false;
    while (!line.empty()) {
      line.remove_prefix(line.find_first_not_of(kBlanks));
      const auto length = scan_record(line, members_);
      const bool is_object = length && line.front() == '{';
      if (is_object && add_record(offset_of(line))) {
        if (torn) probe<"eval: record glued to a tear">();
      } else if (torn || !(is_object || length == line.size())) {
        // After a tear, an object with no step is only a part of the torn record.
        torn = true;
        line.remove_prefix(std::min(line.find('{', 1), line.size()));
        log_.final_tear_end = offset_of(line);
        continue;
      }
      log_.final_tear_end.reset();
      line.remove_prefix(*length);
    }
    if (torn && log_.torn_lines.size() < kMaxTornLinesListed) log_.torn_lines.push_back(number);
  }

  bool add_record(std::size_t offset) {
    // The last, as Python reads it. The one before may be all that is left of a torn record.
    const auto found =
        std::ranges::find(members_.rbegin(), members_.rend(), kStepKey, &NumberMember::key);
    const auto step = found == members_.rend() ? std::nullopt : step_of(found->literal);
    if (!step) return false;
    for (const NumberMember& member : members_) {
      if (member.key == kStepKey) continue;
      log_.results.push_back({*step, number_of(member.literal), metric_index(member.key),
                              static_cast<std::uint32_t>(offset)});
    }
    return true;
  }

  std::uint32_t metric_index(std::string_view key) {
    const auto [spelling, new_spelling] = by_spelling_.try_emplace(key);
    if (new_spelling) {
      const auto [name, new_name] = by_name_.try_emplace(unescaped(key), log_.metrics.size());
      if (new_name) log_.metrics.push_back(name->first);
      spelling->second = name->second;
    }
    return spelling->second;
  }

  EvalLog& log_;
  std::string_view text_;
  std::vector<NumberMember> members_;
  std::unordered_map<std::string_view, std::uint32_t> by_spelling_;
  std::unordered_map<std::string, std::uint32_t> by_name_;
};

std::string python_number(double value) {
  if (std::isnan(value)) return "NaN";
  if (std::isinf(value)) return value > 0 ? "Infinity" : "-Infinity";
  return fmt::format("{}", value);
}

}  // namespace

bool EvalLog::matches(const EvalMark& mark) const {
  if (mark.length_bytes > text.size()) return false;
  return tail_checksum(std::string_view(text).substr(0, mark.length_bytes)) == mark.tail_checksum;
}

bool EvalLog::has_live_tear(std::span<const CheckpointInfo> complete) const {
  return final_tear_end && std::ranges::none_of(complete, [&](const CheckpointInfo& checkpoint) {
           return checkpoint.eval_mark.length_bytes >= *final_tear_end &&
                  matches(checkpoint.eval_mark);
         });
}

EvalLog parse_eval_log(std::string text, std::string path) {
  EvalLog log{.path = std::move(path), .text = std::move(text)};
  LogParser(log).parse();
  return log;
}

EvalLog read_eval_log(Storage& storage, const std::string& model_dir) {
  std::string path = join_path(model_dir, kEvalFileName);
  std::string text = read_eval_text(storage, path);
  return parse_eval_log(std::move(text), std::move(path));
}

std::string format_eval_line(Step step, const Metrics& metrics) {
  std::string line = fmt::format("{{\"{}\": {}", kStepKey, step);
  for (const auto& [name, value] : metrics) {
    if (name == kStepKey) throw UsageError(fmt::format("{} cannot name a metric", kStepKey));
    line += fmt::format(", {}: {}", dump_json(name), python_number(value));
  }
  return line + "}\n";
}

}  // namespace derail
