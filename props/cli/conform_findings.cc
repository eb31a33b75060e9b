#include "props/cli/conform_findings.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "model/text/words.h"
#include "props/harness/terminal.h"

namespace derail::cli {
namespace {

using namespace props::conform;
using Reported = ConformFindings::Reported;

std::string_view heading_of(const Finding& finding) {
  constexpr std::string_view kHeadings[] = {
      "Wrong under its own documented use",
      "Results that change with the stage",
      "Differences from derail's stricter contract",
      "Loud refusals",
  };
  if (is_ordinary(finding)) return "Faults in an ordinary loop";
  return kHeadings[static_cast<std::size_t>(finding.kind)];
}

std::string title_of(const Reported& reported) {
  const std::string_view verdict = reported.fails ? "FAILED " : reported.known ? "known " : "";
  return fmt::format("{}{}   {}", verdict, reported.finding->name(),
                     describe_stages(reported.finding->stages));
}

std::vector<std::string> story_of(const Reported& reported, const std::string& python) {
  std::vector<std::string> story = reported.finding->story();
  story.push_back(
      fmt::format("{} {}", props::shell_quoted(python), props::shell_quoted(reported.script)));
  return story;
}

std::string lead_text(const Reported& lead, const std::string& python) {
  const Finding& finding = *lead.finding;
  if (lead.fails) {
    return fmt::format("\n{}\n  {}\n  {}\n", title_of(lead), finding.headline(),
                       fmt::join(story_of(lead, python), "\n  "));
  }
  return fmt::format(
      "{}\n  {}\n", title_of(lead),
      finding.kind == Kind::refused ? finding.outcome().message : finding.headline());
}

}  // namespace

std::string ConformFindings::text() const {
  std::string text;
  std::string_view section;
  for (Cause cause : causes) {
    const std::string_view heading = heading_of(*all[cause[0]].finding);
    if (heading != section) text += fmt::format("\n== {} ==\n", heading);
    section = heading;
    // A baseline may cover the plainest and not a variant, which is then the news.
    std::ranges::stable_partition(cause, [&](std::size_t index) { return all[index].fails; });
    text += lead_text(all[cause[0]], python);
    for (std::size_t place = 1; place < cause.size(); ++place) {
      text += fmt::format("  also {}\n", title_of(all[cause[place]]));
    }
  }
  return text;
}

std::string ConformFindings::summary() const {
  const auto failing = std::ranges::count_if(all, &Reported::fails);
  std::string text = fmt::format("{}, {} failing", counted(all.size(), "finding"), failing);
  const auto failing_causes = std::ranges::count_if(causes, [&](const Cause& cause) {
    return std::ranges::any_of(cause, [&](std::size_t index) { return all[index].fails; });
  });
  if (failing_causes < failing) text += fmt::format(" from {}", counted(failing_causes, "cause"));
  return text;
}

std::vector<props::ReportCase> ConformFindings::cases() const {
  std::vector<props::ReportCase> cases;
  for (const Cause& cause : causes) {
    for (const std::size_t index : cause) {
      const Finding& finding = *all[index].finding;
      cases.push_back({.group = fmt::format("conform.{}", name_of(finding.kind)),
                       .name = finding.name(),
                       .failed = all[index].fails,
                       .headline = finding.headline(),
                       .story = story_of(all[index], python)});
    }
  }
  return cases;
}

Json ConformFindings::json() const {
  Json list = Json::array();
  for (const Reported& reported : all) {
    list.emplace_back(to_json(*reported.finding))
        .update({{"fails", reported.fails},
                 {"known", reported.known},
                 {"script", reported.script},
                 {"ordinary", is_ordinary(*reported.finding)},
                 {"variant_of", nullptr}});
  }
  for (const Cause& cause : causes) {
    for (std::size_t place = 1; place < cause.size(); ++place) {
      list[cause[place]]["variant_of"] = all[cause[0]].finding->name();
    }
  }
  return list;
}

}  // namespace derail::cli
