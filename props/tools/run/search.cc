#include "props/tools/run/search.h"

#include <fmt/format.h>

#include <algorithm>

#include "model/env/error.h"
#include "model/os/interrupts.h"
#include "model/text/words.h"
#include "props/harness/shrink.h"
#include "props/harness/terminal.h"
#include "props/tools/run/subject.h"
#include "props/tools/run/suite.h"

namespace derail::props::job {
namespace {

constexpr std::uint64_t kRunsToShrinkFaults = 6;
constexpr std::uint64_t kRunsToShrinkOrder = 32;

/// `scenario` has just given `outcome`.
Json finding_message(std::uint64_t run, Check check, Scenario scenario, const Outcome& outcome) {
  scenario.schedule = {Schedule::Kind::recorded, 0, outcome.recording};
  scenario.workload["cause"] = outcome.violation->invariant;
  for (auto idle = outcome.idle_faults.rbegin(); idle != outcome.idle_faults.rend(); ++idle) {
    scenario.faults.erase(scenario.faults.begin() + static_cast<std::ptrdiff_t>(*idle));
  }
  Json message = {{"check", check},
                  {"finding", to_json(make_finding(run, std::move(scenario), outcome))},
                  {"events", Json::array()},
                  {"comparison", Json::array()}};
  for (const sim::Event& event : outcome.events) {
    message["events"].push_back(
        {event.time.count(), event.lane, event.kind, event.text, event.link});
  }
  for (const ComparedUpdate& row : outcome.comparison) {
    message["comparison"].push_back({row.label, row.unbroken, row.actual});
  }
  return message;
}

JobFinding finding_of(const Json& message) {
  JobFinding found{message["check"].get<Check>(), finding_from_json(message["finding"])};
  for (const Json& event : message["events"]) {
    found.events.push_back({Duration(event[0].get<std::int64_t>()), event[1].get<std::string>(),
                            event[2].get<sim::EventKind>(), event[3].get<std::string>(),
                            event[4].get<std::uint64_t>()});
  }
  using Cells = std::vector<std::string>;
  for (const Json& row : message["comparison"]) {
    found.comparison.push_back(
        {row[0].get<std::string>(), row[1].get<Cells>(), row[2].get<Cells>()});
  }
  return found;
}

/// Has the workers call `work`. An error in it ends all, unless they were being stopped anyway.
void run_watched(const JobSpec& job, WorkPlan workers, const decltype(WorkPlan::work)& work) {
  workers.work = [&](std::uint64_t item, Worker& worker) {
    Subject::of(job).keep_going = [&] { return worker.keep_going(); };
    try {
      work(item, worker);
    } catch (const Error& error) {
      if (worker.keep_going()) throw UsageError(error.what());
    }
  };
  workers.on_lost = [](std::uint64_t item, const std::string& how) -> bool {
    throw Error(fmt::format("the worker of run {} {}", item, how));
  };
  run_in_workers(workers);
  show_progress("");
}

void shrink_all(const JobSpec& job, std::vector<JobFinding>& findings, WorkPlan workers) {
  workers.items = findings.size();
  workers.time_limit.reset();
  workers.on_message = [&](const Json& message) {
    JobFinding& found = findings[message["item"].get<std::size_t>()];
    const std::uint64_t original_events = found.finding.events;
    found = finding_of(message);
    found.finding.original_events = original_events;
    return true;
  };
  show_progress(fmt::format("shrinking {}", counted(findings.size(), "failure")));
  run_watched(job, workers, [&](std::uint64_t item, Worker& worker) {
    const JobFinding& found = findings[item];
    Scenario scenario = found.finding.scenario;
    const bool has_order = !scenario.schedule->recording.answers.empty();
    if (!has_order && scenario.faults.size() < 2 && scenario.workload["jobs"] < 3) return;
    // The shrinker demands a scenario that fails, and a race between threads may not.
    if (has_order && !execute(job_suite(), scenario).violation) return;
    scenario =
        shrink(job_suite(), scenario, {}, has_order ? kRunsToShrinkOrder : kRunsToShrinkFaults);
    const Outcome outcome = execute(job_suite(), scenario);
    if (!outcome.violation || outcome.violation->invariant != found.finding.scenario.found) return;
    Json message = finding_message(found.finding.run, found.check, scenario, outcome);
    message["item"] = item;
    worker.send(message);
  });
}

}  // namespace

JobSearchResult search_job(const JobSpec& job, const Plan& plan, std::uint64_t runs,
                           WorkPlan workers) {
  JobSearchResult result;
  std::map<std::string, JobFinding> earliest;
  std::uint64_t done = 0;
  workers.on_message = [&](const Json& message) {
    if (message.contains("finding")) {
      const JobFinding found = finding_of(message);
      const auto [kept, is_new] = earliest.try_emplace(found.finding.scenario.found, found);
      if (found.finding.run < kept->second.finding.run) kept->second = found;
      return true;
    }
    const auto run = message["run"].get<std::uint64_t>();
    const Case tried = plan.at(run);
    CheckTally& tally = result.checks[tried.check];
    ++tally.runs;
    if (tried.check == Check::gradients) result.gradients = message["gradients"];
    ++tally.kinds[std::string(tried.kind)];
    tally.planned_runs += run < plan.planned().size() ? 1 : 0;
    for (const Json& cause : message["causes"]) tally.causes.insert(cause.get<std::string>());
    show_progress(fmt::format("{}, {} planned; {} found", counted(++done, "run"),
                              plan.planned().size(), counted(earliest.size(), "cause")));
    return true;
  };
  // Each worker has its own, and takes its runs in rising order.
  std::set<std::string_view> told;
  const auto make_run = [&](std::uint64_t run, Worker& worker) {
    Case tried = plan.at(run);
    const Outcome outcome = execute(job_suite(), tried.scenario);
    Json causes = Json::array();
    for (const auto& [cause, count] : outcome.evaluations) {
      if (!told.contains(cause)) {
        tried.scenario.workload["cause"] = cause;
        const Outcome own =
            outcome.violation->invariant == cause ? outcome : execute(job_suite(), tried.scenario);
        if (!own.violation || own.violation->invariant != cause) continue;
        worker.send(finding_message(run, tried.check, tried.scenario, own));
        told.insert(cause);
      }
      causes.push_back(cause);
    }
    worker.send({{"run", run}, {"causes", causes}, {"gradients", outcome.gradients}});
  };
  // That check has only one run, which the search's time may not cut off.
  const std::uint64_t untimed = runs > 0 && plan.at(0).check == Check::gradients ? 1 : 0;
  WorkPlan first = workers;
  first.items = untimed;
  first.time_limit.reset();
  if (untimed > 0) run_watched(job, first, make_run);
  workers.items = runs - untimed;
  if (workers.items > 0 && !interrupted()) {
    run_watched(job, workers,
                [&](std::uint64_t item, Worker& worker) { make_run(untimed + item, worker); });
  }
  for (auto& [cause, found] : earliest) result.findings.push_back(std::move(found));
  std::ranges::stable_sort(result.findings, {},
                           [](const auto& found) { return found.finding.run; });
  shrink_all(job, result.findings, workers);
  return result;
}

}  // namespace derail::props::job
