#include "props/tools/conform/report.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>

#include "model/env/files.h"
#include "model/text/words.h"
#include "props/harness/terminal.h"
#include "props/tools/conform/causes.h"

namespace derail::props::conform {
namespace {

std::string heading_of(const Discrepancy& found) {
  constexpr const char* kHeadings[] = {
      "Wrong under its own documented use",
      "Results that change with the stage",
      "Differences from derail's stricter contract",
      "Loud refusals",
  };
  if (is_ordinary(found)) return "Faults in an ordinary loop";
  return kHeadings[static_cast<std::size_t>(found.kind)];
}

Finding as_reported(const Discrepancy& found, const std::string& script,
                    const ReportOptions& options) {
  const bool fails = is_fault(found.kind) || options.strict;
  Finding finding{
      .cause = found.name(),
      .context = describe_stages(found.stages),
      .shown = {.group = fmt::format("conform.{}", name_of(found.kind)),
                .name = found.name(),
                .headline = found.kind == Kind::refused && !fails ? found.outcome().message
                                                                  : found.headline(),
                .story = found.story()},
      .json = to_json(found),
      .baseline_entry = baseline_entry(found),
      .is_fault = fails};
  std::vector<std::string>& story = finding.shown.story;
  story.insert(story.begin(), found.headline());
  story.push_back(shell_quoted(options.ranks.python) + ' ' + shell_quoted(script));
  finding.json.update(
      {{"script", script}, {"ordinary", is_ordinary(found)}, {"variant_of", nullptr}});
  return finding;
}

void add_findings(const std::vector<Discrepancy>& findings, const Description& target,
                  const ReportOptions& options, Report& report) {
  std::multiset<std::string> stems;
  for (const Discrepancy& found : findings) {
    std::string stem = fmt::format("{}-{}{}", options.framework,
                                   found.kind == Kind::refused ? "refused-" : "", found.name());
    stems.insert(stem);
    if (stems.count(stem) > 1) stem += fmt::format("-{}", stems.count(stem));
    const std::string script = join_path(options.out, stem + ".py");
    write_output(script, found.script);
    report.findings.push_back(as_reported(found, script, options));
  }
  for (const Cause& cause : fold_into_causes(findings, target)) {
    report.families.push_back({cause, heading_of(findings[cause[0]])});
    for (const std::size_t variant : cause | std::views::drop(1)) {
      report.findings[variant].json["variant_of"] = findings[cause[0]].name();
    }
  }
}

void add_scope(const Coverage& covered, const Description& target, const RankOptions& ranks,
               Report& report) {
  const Coverage missing = covered.missing(target);
  std::string variety = fmt::format("{} of {} loop features", covered.features.size(),
                                    covered.features.size() + missing.features.size());
  if (const std::size_t all = covered.settings.size() + missing.settings.size(); all > 0) {
    variety += fmt::format(" and {} of {}", covered.settings.size(), counted(all, "setting"));
  }
  report.tested = {"Nothing."};
  if (covered.loops > 0) {
    report.tested = {
        fmt::format("{} ran to the end, at {}, with gas {}.", counted(covered.loops, "loop"),
                    describe_stages(covered.stages), fmt::join(covered.gas, ", ")),
        fmt::format("Together they covered {}, though not in every combination.", variety)};
  }
  if (!ranks.config_file.empty() && !target.config) {
    report.gaps.push_back(
        {"conform", "the config", fmt::format("--config, which {} does not take.", target.name)});
  }
  const auto add = [&](const char* name, const char* label, const auto& values) {
    if (values.empty()) return;
    report.gaps.push_back({"conform", name, fmt::format("{} {}.", label, fmt::join(values, ", "))});
  };
  add("other stages", "Stage", missing.stages);
  add("other accumulations", "Gas", missing.gas);
  add("other loop features", "Loops with", missing.features);
  add("other settings", "Settings:", missing.settings);
  report.json["covered"] = {{"loops", covered.loops},
                            {"stages", covered.stages},
                            {"gas", covered.gas},
                            {"features", covered.features},
                            {"settings", covered.settings}};
}

/// "5 findings, 3 failing from 2 causes".
std::string summary_of(const Report& report) {
  const auto failing = std::ranges::count_if(report.findings, &Finding::fails);
  const auto causes = std::ranges::count_if(report.told_families(), [&](const Family& family) {
    return report.findings[family.members[0]].fails();
  });
  return fmt::format("{}, {} failing{}", counted(report.findings.size(), "finding"), failing,
                     causes < failing ? " from " + counted(causes, "cause") : "");
}

}  // namespace

Report report_of(const SearchResult& found, const Description& target, const Baseline& baseline,
                 const ReportOptions& options) {
  Report report{.command = "conform",
                .title = "derail conform: " + target.title(),
                .no_verdict = found.interrupted ? "the search was interrupted." : "",
                .opening = fmt::format("{} on {}, {}\n\n", target.title(),
                                       counted(options.ranks.world, "rank"), options.ranks.device),
                .json = {{"framework", options.framework},
                         {"versions", target.versions},
                         {"world", options.ranks.world},
                         {"device", options.ranks.device},
                         {"seed", options.seed},
                         {"runs", found.runs},
                         {"ordinary_loops", found.listed},
                         {"engines", found.engines_started},
                         {"interrupted", found.interrupted},
                         {"notes", target.notes}},
                .findings_key = "findings"};
  add_findings(found.findings, target, options, report);
  add_scope(found.coverage, target, options.ranks, report);
  if (found.findings.empty() && found.coverage.loops > 0) {
    report.held = {{.group = "conform", .name = options.framework, .story = report.tested}};
  }
  baseline.apply(report);
  report.closing =
      fmt::format("{}{} on {}, seed {}: {}{}\n", found.interrupted ? "Interrupted after " : "",
                  counted(found.runs + found.listed, "loop"),
                  counted(found.engines_started, "engine"), options.seed, summary_of(report),
                  found.findings.empty() ? "" : "; each has a script in " + options.out);
  return report;
}

}  // namespace derail::props::conform
