#include "props/findings/text.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>
#include <span>
#include <utility>

namespace derail::props {
namespace {

std::string title_of(const Finding& finding, bool with_place) {
  const std::string_view verdict = finding.fails() ? "FAILED " : finding.is_known() ? "known " : "";
  return fmt::format("{}{}{}   {}{}\n", verdict, finding.cause,
                     with_place && !finding.place.empty() ? ' ' + finding.place : "",
                     finding.context,
                     finding.cover == Cover::anywhere
                         ? "; accepted by a baseline entry for this cause at any place"
                         : "");
}

std::string family_text(const std::vector<Finding>& findings, const Family& family) {
  const Finding& first = findings[family.members[0]];
  // A story says where.
  std::string text = title_of(first, !first.fails());
  text += indented(first.fails() ? first.shown.story : std::vector{first.shown.headline});
  for (const std::size_t index : family.members | std::views::drop(1)) {
    const Finding& other = findings[index];
    text += "  also " + title_of(other, true);
    // Another place has to be mended too, so it needs its own command.
    if (other.fails() && !other.place.empty()) text += "    " + other.shown.story.back() + '\n';
  }
  return text;
}

std::string findings_text(const Report& report) {
  std::string text;
  std::string section;
  bool follows_story = false;
  for (const Family& family : report.told_families()) {
    if (family.section != section) {
      section = family.section;
      text += fmt::format("{}== {} ==\n", text.empty() ? "" : "\n", section);
      follows_story = false;
    }
    const bool has_story = report.findings[family.members[0]].fails();
    if (!text.empty() && (has_story || follows_story)) text += '\n';
    follows_story = has_story;
    text += family_text(report.findings, family);
  }
  return text.empty() ? text : text + '\n';
}

}  // namespace

std::string text_of(const Report& report) {
  std::string text = report.opening + findings_text(report);
  if (report.not_seen && !report.not_seen->empty()) {
    text += fmt::format("In the baseline, but not seen: {}\n", fmt::join(*report.not_seen, ", "));
  }
  std::vector<std::string> gaps;
  for (const Gap& gap : report.gaps) gaps.push_back(gap.sentence);
  return text + report.details + beside_label("Tested", report.tested) +
         beside_label("Not tested", gaps) + report.closing;
}

std::string wrapped(std::string line, const std::string& sentence, std::size_t indent) {
  constexpr std::size_t kWidth = 100;
  std::string text;
  std::string word;
  bool quoted = false;
  for (const char c : sentence + '\n') {
    quoted ^= c == '`';
    if (c != '\n' && (c != ' ' || quoted)) {
      word += c;
      continue;
    }
    if (line.size() + word.size() >= kWidth && line.back() != ' ') {
      text += std::exchange(line, std::string(indent - 1, ' ')) + '\n';
    }
    line += ' ' + std::exchange(word, {});
  }
  return text + line;
}

std::string beside_label(std::string_view label, const std::vector<std::string>& sentences) {
  std::string text;
  for (const std::string& sentence : sentences) {
    text += wrapped(fmt::format("{:<11}", text.empty() ? label : ""), sentence, 14) + '\n';
  }
  return text;
}

std::string indented(const std::vector<std::string>& lines) {
  std::string text;
  for (const std::string& line : lines) text += fmt::format("  {}\n", line);
  return text;
}

std::vector<std::string> aligned(const std::vector<std::vector<std::string>>& rows,
                                 std::size_t gap) {
  std::vector<std::string> lines(rows.size());
  for (std::size_t column = 0; column < rows.at(0).size(); ++column) {
    std::size_t width = 0;
    for (const auto& cells : rows) width = std::max(width, cells[column].size());
    for (std::size_t row = 0; row < rows.size(); ++row) {
      lines[row] += fmt::format("{:{}}{:{}}", rows[row][column], width, "", gap);
    }
  }
  for (std::string& line : lines) line.erase(line.find_last_not_of(' ') + 1);
  return lines;
}

std::string in_prose(std::vector<std::string> words, std::size_t most) {
  if (const std::size_t count = words.size(); count > most) {
    words.resize(most);
    words.push_back(fmt::format("{} more", count - most));
  }
  if (words.size() < 2) return words.empty() ? "" : words[0];
  return fmt::format("{} and {}", fmt::join(std::span(words).first(words.size() - 1), ", "),
                     words.back());
}

}  // namespace derail::props
