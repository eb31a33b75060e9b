#include "props/tools/run/report.h"

#include <fmt/format.h>

#include <algorithm>

#include "model/env/error.h"
#include "model/os/interrupts.h"
#include "model/text/words.h"
#include "props/harness/terminal.h"
#include "props/tools/run/kept_jobs.h"

namespace derail::props::job {
namespace {

BaselineEntry read_entry(const JsonView& entry) {
  entry.allow_only({"name", "function", "file", "note"});
  std::vector<std::string_view> names;
  for (const Cause* cause : all_causes()) names.push_back(cause->invariant.name);
  const std::string cause = entry["name"].string();
  if (std::ranges::count(names, cause) == 0)
    entry["name"].fail(unknown_word("cause", cause, names));
  if (!entry.find("function") && !entry.find("file")) return {cause, {cause}};
  const sim::job::Site site{entry.string_or("function", ""), entry.string_or("file", "")};
  return {cause + " at " + text_of(site), {cause}, std::vector{site.function + '\n' + site.file}};
}

/// Returns the file, which is empty if it cannot be written, and a line that says what to do.
std::pair<std::string, std::string> keep_scenario(const Scenario& scenario,
                                                  const std::string& out) {
  try {
    const std::string file = write_scenario(out, scenario);
    return {file, "derail replay " + shell_quoted(file)};
  } catch (const Error& error) {
    return {"", fmt::format("It has no file to replay: {}. Choose another --out.", error.what())};
  }
}

/// The same for the folder that has the output and files of the run's jobs.
std::pair<std::string, std::string> keep_beside(const JobFailure& failure,
                                                const std::string& file) {
  if (failure.kept_in.empty() || file.empty()) return {};
  try {
    const std::string folder = put_beside(failure.kept_in, file);
    return {folder, fmt::format("Each rank's output and each job's files are in {}/", folder)};
  } catch (const Error& error) {
    return {"", fmt::format("Its jobs' output and files could not be kept: {}.", error.what())};
  }
}

Finding finding_of(const JobFailure& failure, const Check& check, const std::string& out) {
  const FailedRun& run = failure.run;
  const std::string& cause = run.scenario.found;
  const sim::job::Site& site = failure.site;
  const auto [file, what_to_do] = keep_scenario(run.scenario, out);
  const auto [folder, where_to_look] = keep_beside(failure, file);
  Finding finding{.cause = cause,
                  .place = "at " + shortened(text_of(site), 200),
                  .context = fmt::format("{} check, run {}{}", check.name(), run.run + 1,
                                         failure.repeats ? "" : ", not repeated"),
                  .shown = {.group = std::string(check.name()),
                            .name = cause,
                            .headline = run.explanation.substr(0, run.explanation.find('\n')),
                            .story = run.story,
                            .events = failure.events,
                            .figures = failure.figures},
                  .json = {{"cause", cause},
                           {"place", {{"function", site.function}, {"file", site.file}}},
                           {"check", check.name()},
                           {"file", file},
                           {"kept_in", folder},
                           {"run", run.run + 1},
                           {"repeats", failure.repeats},
                           {"explanation", run.explanation},
                           {"story", run.story}},
                  .baseline_entry = {{"name", cause}, {"function", site.function}}};
  if (!failure.kept_in.empty()) finding.shown.figures["outputs"] = kept_outputs(failure.kept_in);
  if (!site.file.empty()) finding.baseline_entry["file"] = site.file;
  std::vector<std::string>& story = finding.shown.story;
  if (!failure.repeats) story.emplace_back("This did not repeat when the same run was made again.");
  if (!where_to_look.empty()) story.push_back(where_to_look);
  story.push_back(what_to_do);
  return finding;
}

/// Of a cause with several places, the text tells one story and lists the others.
void add_finding(Finding finding, Report& report) {
  const auto family = std::ranges::find(report.families, finding.cause, [&](const Family& each) {
    return report.findings[each.members[0]].cause;
  });
  if (family == report.families.end()) {
    report.families.push_back({{report.findings.size()}});
  } else {
    family->members.push_back(report.findings.size());
    finding.shown.name += ' ' + finding.place;
  }
  report.findings.push_back(std::move(finding));
}

}  // namespace

BaselineFormat baseline_format() { return {"run", read_entry}; }

Report report_of(const Plan& plan, const JobSearchResult& found, double seconds,
                 const Baseline& baseline, const std::string& out) {
  std::uint64_t runs = 0;
  for (const auto& [check, tally] : found.checks) runs += tally.runs;
  Report report{.command = "run",
                .json = {{"runs", runs},
                         {"seed", plan.setup().seed},
                         {"seconds", seconds},
                         {"interrupted", interrupted()}}};
  for (const JobFailure& failure : found.failures) {
    add_finding(finding_of(failure, *plan.at(failure.run.run).check, out), report);
  }
  const std::string reservations = describe_checks(plan, found, report);
  if (auto chart = save_chart(plan.setup().reference, found.faults)) {
    report.charts.insert(report.charts.begin(), to_json(std::move(*chart)));
  }
  const JobSpec& job = plan.setup().job;
  report.facts = {{"Command", shell_line(job.command)}};
  if (!job.resume_arguments.empty()) {
    report.facts.push_back({"Added to resume", shell_line(job.resume_arguments)});
  }
  describe_what_ran(plan.setup().reference, report);
  describe_written_files(plan.setup().reference, report);
  baseline.apply(report);
  report.title = "derail run" + reservations;
  report.closing =
      fmt::format("{}{} in {:.1f} s, {}{}   seed {}\n", interrupted() ? "Interrupted: " : "",
                  counted(runs, "run"), seconds,
                  found.failures.empty() ? "no finding" : counted(found.failures.size(), "finding"),
                  reservations, plan.setup().seed);
  return report;
}

}  // namespace derail::props::job
