#include "props/tools/crash/summary.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "model/text/words.h"
#include "props/tools/crash/story.h"

namespace derail::props::crash {
namespace {

constexpr std::size_t kPathsInSummary = 6;
constexpr int kJsonVersion = 1;

std::string_view unit_of(const Options& options) { return options.injection ? "call" : "state"; }

std::string_view fault_in_words(const std::string& fault) {
  if (fault == "kill") return "process death";
  return fault == "power" ? "power loss" : std::string_view(fault);
}

std::vector<std::string> lines_of(const Finding& finding) {
  std::vector<std::string> lines = finding.story;
  lines.push_back("check: " + finding.verdict.failure);
  if (finding.paths.size() > 1) {
    const std::size_t count = std::min(finding.paths.size(), kPathsInSummary);
    std::string seen = "seen at: " + shown(finding.paths[0]);
    for (std::size_t index = 1; index < count; ++index) seen += ", " + shown(finding.paths[index]);
    if (count < finding.paths.size())
      seen += fmt::format(" and {} more", finding.paths.size() - count);
    lines.push_back(seen);
  }
  lines.push_back("fix: " + finding.fix);
  lines.push_back("kept: " + finding.directory);
  lines.push_back(finding.command);
  return lines;
}

std::uint64_t failing_states(const Findings& findings) {
  std::uint64_t count = 0;
  for (const Finding& finding : findings.list) count += finding.states;
  return count;
}

bool is_complete(const Findings& findings) {
  return findings.total_is_known && findings.states_tried == findings.states_total;
}

std::string tally(const Options& options, const Findings& findings) {
  const std::string outcome = findings.list.empty()
                                  ? "all passed"
                                  : fmt::format("{} failed, for {}", failing_states(findings),
                                                counted(findings.list.size(), "cause"));
  return fmt::format("Tried {} of {}{} in {:.1f} s: {}.{}", findings.states_tried,
                     findings.total_is_known ? "" : "more than ",
                     counted(findings.states_total, unit_of(options)), findings.seconds, outcome,
                     is_complete(findings) ? "" : " A longer --time tries more.");
}

Json to_json(const Finding& finding) {
  return {{"cause", finding.cause},
          {"fault", finding.fault},
          {"headline", finding.headline},
          {"story", finding.story},
          {"fix", finding.fix},
          {"paths", finding.paths},
          {"states", finding.states},
          {"check_failure", finding.verdict.failure},
          {"check_output", finding.verdict.output},
          {"directory", finding.directory},
          {"command", finding.command}};
}

}  // namespace

std::string summary_text(const Options& options, const Findings& findings) {
  std::string text;
  for (const Finding& finding : findings.list) {
    text += fmt::format("FAILED {}   {}, {}\n  {}\n  {}\n\n", finding.cause,
                        fault_in_words(finding.fault), counted(finding.states, unit_of(options)),
                        finding.headline, fmt::join(lines_of(finding), "\n  "));
  }
  for (const std::string& note : findings.notes) text += fmt::format("note: {}\n", note);
  return text + fmt::format("Recorded {} under {}. {}\n", counted(findings.steps, "operation"),
                            shown(options.directory), tally(options, findings));
}

Json summary_json(const Options& options, const Findings& findings) {
  Json json = {{"version", kJsonVersion},
               {"model", options.model == CrashModel::power ? "power" : "kill"},
               {"operations", findings.steps},
               {"states_total", findings.states_total},
               {"states_tried", findings.states_tried},
               {"states_failed", failing_states(findings)},
               {"complete", is_complete(findings)},
               {"checks", findings.checks},
               {"seconds", findings.seconds},
               {"notes", findings.notes},
               {"violations", Json::array()}};
  for (const Finding& finding : findings.list) json["violations"].push_back(to_json(finding));
  if (!options.injection) return json;
  Json& calls = json["calls"] = Json::array();
  for (const sim::FallibleCall& call : findings.calls) {
    calls.push_back({{"at", calls.size() + 1}, {"call", call.name}, {"path", call.path}});
  }
  return json;
}

std::vector<ReportCase> report_cases(const Options& options, const Findings& findings) {
  if (findings.list.empty()) {
    return {
        {"crash", shown(options.program.at(0)), false, tally(options, findings), findings.notes}};
  }
  std::vector<ReportCase> cases;
  cases.reserve(findings.list.size());
  for (const Finding& finding : findings.list) {
    const std::string name = finding.paths.empty()
                                 ? finding.cause
                                 : fmt::format("{} {}", finding.cause, shown(finding.paths[0]));
    cases.push_back({"crash", name, true, finding.headline, lines_of(finding), finding.events});
  }
  return cases;
}

}  // namespace derail::props::crash
