#include "props/cli/verdict.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <span>
#include <utility>

#include "model/backends/local.h"
#include "props/cli/findings.h"
#include "props/cli/tensors.h"

namespace derail::cli {

std::string beside_label(std::string_view label, const std::vector<std::string>& sentences) {
  constexpr std::size_t kWidth = 100;
  std::string text;
  for (const std::string& sentence : sentences) {
    std::string line = fmt::format("{:<11}", text.empty() ? label : "");
    std::string word;
    bool quoted = false;
    for (const char c : sentence + '\n') {
      quoted ^= c == '`';
      if (c != '\n' && (c != ' ' || quoted)) {
        word += c;
        continue;
      }
      if (line.size() + word.size() >= kWidth && line.back() != ' ') {
        text += std::exchange(line, std::string(13, ' ')) + '\n';
      }
      line += ' ' + std::exchange(word, {});
    }
    text += line + '\n';
  }
  return text;
}

void describe_scope(const std::vector<std::string>& tested, const std::vector<Gap>& gaps,
                    Result& result, std::vector<props::ReportCase>& cases) {
  std::vector<std::string> sentences;
  for (const Gap& gap : gaps) {
    sentences.push_back(gap.sentence);
    cases.push_back(
        {.group = gap.group, .name = gap.name, .headline = gap.sentence, .skipped = true});
  }
  result.text += beside_label("Tested", tested) + beside_label("Not tested", sentences);
  result.json["not_tested"] = sentences;
}

void withhold_pass(const std::string& cause, Result& result) {
  if (result.status == Status::found) return;
  result.status = Status::could_not_run;
  result.text += fmt::format("No verdict: {}\n", cause);
  result.json["error"] = cause;
}

void withhold_pass(const std::string& group, const std::string& cause, Result& result,
                   std::vector<props::ReportCase>& cases) {
  cases.push_back(props::could_not_run_case(group, cause));
  withhold_pass(cause, result);
}

Result reporting_errors(const ReportFlags& reports, const std::string& command,
                        const Command::Action& action) {
  try {
    return action();
  } catch (const std::exception& error) {
    // If the second program takes over, the reports are its to write.
    if (dynamic_cast<const props::NeedsTensors*>(&error) != nullptr) prefer_tensors();
    try {
      reports.write("derail " + command, {props::could_not_run_case(command, error.what())});
    } catch (const Error& unwritten) {
      if (std::string_view(unwritten.what()) != error.what()) stderr_log().warn(unwritten.what());
    }
    throw;
  }
}

void require_suite_for(const props::Bug& bug, const props::Suite& suite, std::string_view place) {
  if (suite.can_catch(bug)) return;
  std::vector<std::string_view> others;
  for (const props::ListedSuite& listed : props::all_suites()) {
    if (listed.suite->can_catch(bug)) others.push_back(listed.suite->name());
  }
  throw UsageError(fmt::format("{}: the {} suite does not test what {} breaks. The {} suite does.",
                               place, suite.name(), bug.name, fmt::join(others, " or ")));
}

std::string in_prose(const std::vector<std::string>& words) {
  if (words.size() < 2) return words.empty() ? "" : words[0];
  return fmt::format("{} and {}", fmt::join(std::span(words).first(words.size() - 1), ", "),
                     words.back());
}

}  // namespace derail::cli
