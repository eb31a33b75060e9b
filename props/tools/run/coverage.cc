#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "model/os/interrupts.h"
#include "model/text/words.h"
#include "props/findings/text.h"
#include "props/tools/run/report.h"
#include "sim/job/pattern.h"

namespace derail::props::job {
namespace {

CheckReport report_of_check(const Check* check, const Plan& plan, const JobSearchResult& found) {
  CheckReport own;
  own.name = check->name();
  if (found.checks.contains(check)) own.tally = found.checks.at(check);
  own.planned = std::ranges::count(plan.planned(), check, &Case::check);
  own.is_not_applicable = plan.obstacle(check).is_not_applicable;
  std::vector<std::string> kinds;
  for (const auto& [kind, count] : own.tally.kinds) kinds.push_back(counted(count, kind));
  own.summary = in_prose(kinds);
  if (own.tally.runs == 0) {
    own.why_not_run = plan.obstacle(check) ? plan.obstacle(check).reason
                      : interrupted()      ? "the search was interrupted"
                                           : "the search ended before its first run";
  }
  check->report(plan.setup(), own);
  if (own.why_not_run.empty()) return own;
  // One that the user's own limit left no turn is only partial.
  if (plan.obstacle(check) || own.tally.runs > 0) {
    own.no_verdict = fmt::format("the {} check could not run: {}.", own.name, own.why_not_run);
  }
  own.tally = {};
  return own;
}

std::string_view result_word(const CheckReport& result) {
  if (result.is_not_applicable) return "not-applicable";
  if (!result.why_not_run.empty()) return "not-run";
  return result.tally.causes.empty() ? "held" : "failed";
}

std::string reason_of(const CheckReport& result) {
  if (!result.why_not_run.empty()) return result.why_not_run;
  const auto& causes = result.tally.causes;
  return causes.empty() ? result.summary : fmt::to_string(fmt::join(causes, ", "));
}

Json result_json(const CheckReport& result) {
  return {{"name", result.name},         {"result", result_word(result)},
          {"reason", reason_of(result)}, {"runs", result.tally.runs},
          {"planned", result.planned},   {"planned_runs", result.tally.planned_runs},
          {"tried", result.tally.kinds}};
}

void add_scope(const CheckReport& own, Report& report) {
  const std::string& name = own.name;
  const std::vector<std::string> causes(own.tally.causes.begin(), own.tally.causes.end());
  if (own.is_not_applicable) {
    report.gaps.push_back(
        {name, "not applicable", fmt::format("{} is not applicable: {}.", name, own.why_not_run)});
  } else if (!own.why_not_run.empty()) {
    report.gaps.push_back({name, "not run", fmt::format("{}: {}.", name, own.why_not_run)});
  } else {
    report.tested.push_back(causes.empty() ? fmt::format("{} held: {}.", name, own.summary)
                                           : fmt::format("{} found {}. It tried {}.", name,
                                                         in_prose(causes), own.summary));
    if (const std::uint64_t left = own.planned - own.tally.planned_runs; left > 0) {
      report.gaps.push_back(
          {name, "the other planned runs",
           fmt::format("{}: {} of its {}. Leave out --time and --runs to make them all.", name,
                       left, counted(own.planned, "planned run"))});
    }
  }
  report.gaps.insert(report.gaps.end(), own.gaps.begin(), own.gaps.end());
}

void add_gaps_of_job(const Reference& reference, Report& report) {
  for (const std::string& refusal : reference.uninterrupted.refused_connections) {
    report.gaps.push_back({"run", "the network", refusal});
  }
  std::set<std::string> unread;
  for (const auto& file : reference.uninterrupted.saved) {
    const std::string name = reference.shown(file.written.path);
    if (file.contents->error.empty() || !unread.insert(sim::job::name_pattern(name)).second)
      continue;
    report.gaps.push_back({"run", "a file",
                           fmt::format("What {} holds, since derail cannot read it: {}.", name,
                                       shortened(file.contents->error, 200))});
  }
  if (reference.incomparable.empty()) return;
  report.gaps.push_back(
      {"run", "comparisons",
       "Whether any run gives the right weights, since " + reference.incomparable + "."});
}

/// What stands in the way of a pass, whatever the checks say.
std::string no_verdict_on_job(const Reference& reference) {
  if (interrupted()) return "the search was interrupted.";
  if (reference.works() && reference.updates() == 0) return why_no_update(reference);
  if (reference.unrepeated_failure.empty()) return {};
  return "one uninterrupted run of the job failed, and that did not repeat: " +
         reference.unrepeated_failure;
}

}  // namespace

std::string describe_checks(const Plan& plan, const JobSearchResult& found, Report& report) {
  using enum ReportCase::Verdict;
  const Reference& reference = plan.setup().reference;
  std::uint64_t planned_runs = 0;
  for (const auto& [check, tally] : found.checks) planned_runs += tally.planned_runs;
  const bool is_partial = planned_runs < plan.planned().size();
  report.json["partial"] = is_partial;
  report.no_verdict = no_verdict_on_job(reference);

  std::vector<std::string> not_applicable;
  bool has_any_run = false;
  for (const Check* check : all_checks()) {
    if (check->lacks_option(plan.setup().job)) continue;
    const CheckReport own = report_of_check(check, plan, found);
    report.json["checks"].push_back(result_json(own));
    report.json.update(own.json, true);
    if (!plan.is_asked_for(check)) continue;
    report.details += own.text;
    add_scope(own, report);
    if (own.is_not_applicable) not_applicable.push_back(own.name);
    if (!own.is_not_applicable && report.no_verdict.empty()) report.no_verdict = own.no_verdict;
    has_any_run |= own.why_not_run.empty();
    if (result_word(own) != "held") continue;
    report.held.push_back({own.name, "every cause", is_partial ? partial : passed, own.summary});
    report.held.back().figures = check->figures_of(own.tally.measured);
    report.charts.insert(report.charts.end(), own.tally.charts.begin(), own.tally.charts.end());
  }
  report.json["jobs"] = {{"all", found.jobs}, {"not_started", found.jobs_not_started}};
  if (found.jobs_not_started > 0) {
    report.tested.push_back(
        fmt::format("{} of the runs' {} would only have repeated steps that derail had seen, so it "
                    "did not start them.",
                    found.jobs_not_started, counted(found.jobs, "job")));
  }
  if (found.overruled_runs > 0) {
    report.gaps.push_back(
        {"run", "short cuts",
         fmt::format("Why {} failed when derail reused earlier steps, and passed when it ran them "
                     "all. If the job may fail by chance, give --no-short-cuts.",
                     counted(found.overruled_runs, "run"))});
  }
  add_gaps_of_job(reference, report);
  if (report.no_verdict.empty() && !has_any_run)
    report.no_verdict = "none of the checks could run on this job.";

  return (is_partial ? fmt::format("; partial: {} of {}", planned_runs,
                                   counted(plan.planned().size(), "planned run"))
                     : "") +
         (not_applicable.empty() ? "" : "; not applicable: " + in_prose(not_applicable));
}

}  // namespace derail::props::job
