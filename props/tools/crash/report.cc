#include "props/tools/crash/report.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "model/os/interrupts.h"
#include "model/text/words.h"
#include "props/tools/crash/page.h"
#include "props/tools/crash/story.h"

namespace derail::props::crash {
namespace {

constexpr std::size_t kPathsInSummary = 6;
constexpr int kJsonVersion = 1;

std::vector<std::string> lines_of(const Defect& defect) {
  std::vector<std::string> lines = defect.story;
  lines.insert(lines.begin(), defect.headline);
  lines.push_back("check: " + defect.verdict.failure);
  for (const Symptom& symptom : defect.symptoms | std::views::drop(1)) {
    lines.push_back(" also: " + symptom.failure);
    if (!symptom.directory.empty()) lines.push_back("       kept: " + symptom.directory);
  }
  if (defect.has_more_symptoms) {
    lines.push_back(fmt::format(" also: more than these {} symptoms", defect.symptoms.size()));
  }
  if (defect.paths.size() > 1) {
    const std::size_t count = std::min(defect.paths.size(), kPathsInSummary);
    std::string seen = "seen at: " + shown(defect.paths[0]);
    for (std::size_t index = 1; index < count; ++index) seen += ", " + shown(defect.paths[index]);
    if (count < defect.paths.size())
      seen += fmt::format(" and {} more", defect.paths.size() - count);
    lines.push_back(seen);
  }
  lines.push_back("fix: " + defect.fix);
  lines.push_back("kept: " + defect.directory);
  lines.push_back(defect.command);
  return lines;
}

std::uint64_t failing_states(const Findings& findings) {
  std::uint64_t count = 0;
  for (const Defect& defect : findings.list) count += defect.states;
  return count;
}

bool is_complete(const Findings& findings) {
  return findings.total_is_known && findings.states_tried() == findings.states_total() &&
         !findings.coverage.empty();
}

std::string tally(const Findings& findings, const Report& report) {
  if (findings.coverage.empty()) return "Tried nothing.";
  std::string outcome = findings.no_verdict.empty() ? "all passed" : "no verdict";
  if (!findings.list.empty()) {
    const auto known = std::ranges::count_if(report.findings, &Finding::is_known);
    outcome = fmt::format("{} failed, for {}{}", failing_states(findings),
                          counted(findings.list.size(), "cause"),
                          known > 0 ? fmt::format(" ({} known)", known) : "");
  }
  return fmt::format("Tried {} of {}{} in {:.1f} s: {}.{}", findings.states_tried(),
                     findings.total_is_known ? "" : "more than ",
                     counted(findings.states_total(), findings.unit), findings.seconds, outcome,
                     is_complete(findings) ? "" : " A longer --time tries more.");
}

Json to_json(const Defect& defect) {
  Json symptoms = Json::array();
  for (const Symptom& symptom : defect.symptoms) {
    symptoms.push_back(
        {{"check_failure", symptom.failure},
         {"directory", symptom.directory.empty() ? Json() : Json(symptom.directory)}});
  }
  return {{"cause", defect.cause},
          {"fault", defect.fault},
          {"headline", defect.headline},
          {"story", defect.story},
          {"fix", defect.fix},
          {"paths", defect.paths},
          {"states", defect.states},
          {"check_failure", defect.verdict.failure},
          {"check_output", defect.verdict.output},
          {"directory", defect.directory},
          {"command", defect.command},
          {"symptoms", symptoms}};
}

Finding as_reported(const Defect& found, std::string_view unit) {
  const std::string place = found.paths.empty() ? "" : shown(found.paths[0]);
  return {
      .cause = found.cause,
      .place = place,
      .context = fmt::format("{}, {}", fault_in_words(found.fault), counted(found.states, unit)),
      .shown = {.group = "crash",
                .name = place.empty() ? found.cause : found.cause + ' ' + place,
                .headline = found.headline,
                .story = lines_of(found),
                .events = found.events},
      .json = to_json(found),
      .baseline_entry = baseline_entry(found)};
}

Json summary_json(const Options& options, const Findings& findings) {
  Json json = {{"version", kJsonVersion},
               {"model", options.model == CrashModel::power ? "power" : "kill"},
               {"operations", findings.steps},
               {"states_total", findings.states_total()},
               {"states_tried", findings.states_tried()},
               {"states_failed", failing_states(findings)},
               {"complete", is_complete(findings)},
               {"checks", findings.checks},
               {"seconds", findings.seconds},
               {"notes", findings.notes},
               {"warnings", findings.warnings},
               {"covered", Json::array()}};
  for (const Coverage& each : findings.coverage) {
    json["covered"].push_back({{"fault", each.fault},
                               {"tried", each.tried},
                               {"total", each.total},
                               {"never_tried", each.never_tried}});
  }
  if (!options.injection) return json;
  Json& calls = json["calls"] = Json::array();
  for (const sim::FallibleCall& call : findings.calls) {
    calls.push_back({{"at", calls.size() + 1}, {"call", call.name}, {"path", call.path}});
  }
  return json;
}

}  // namespace

Report report_of(const Options& options, Findings findings, const Baseline& baseline) {
  if (interrupted()) findings.no_verdict = "the search was interrupted.";
  if (baseline.is_to_be_written() && !findings.no_verdict.empty()) {
    findings.notes.emplace_back("No baseline is written, since the search was not finished.");
  }
  Report report{.command = "crash",
                .title = "derail crash",
                .tested = tested_in(findings),
                .gaps = gaps_in(options, findings),
                .no_verdict = findings.no_verdict,
                .json = summary_json(options, findings)};
  report.json["interrupted"] = interrupted();
  for (const Defect& found : findings.list) {
    report.findings.push_back(as_reported(found, findings.unit));
  }
  describe_for_page(options, findings, report);
  baseline.apply(report);
  for (const std::string& note : findings.notes) report.details += "note: " + note + '\n';
  for (const std::string& each : findings.warnings) report.details += "warning: " + each + '\n';
  report.closing = fmt::format("Recorded {} under {}. {}\n{}", counted(findings.steps, "operation"),
                               shown(findings.directory), tally(findings, report),
                               interrupted() ? "Interrupted.\n" : "");
  if (report.fails() && !report.no_verdict.empty()) {
    report.closing += fmt::format("There may be more: {}\n", report.no_verdict);
  }
  if (findings.list.empty() && findings.no_verdict.empty()) {
    std::vector<std::string> story = findings.notes;
    story.insert(story.end(), findings.warnings.begin(), findings.warnings.end());
    report.held = {{.group = "crash",
                    .name = shown(findings.program),
                    .headline = tally(findings, report),
                    .story = story}};
  }
  return report;
}

}  // namespace derail::props::crash
