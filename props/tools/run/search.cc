#include "props/tools/run/search.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "model/env/at_exit.h"
#include "model/env/error.h"
#include "model/os/interrupts.h"
#include "model/text/words.h"
#include "props/harness/shrink.h"
#include "props/harness/terminal.h"
#include "props/tools/run/job_runner.h"
#include "props/tools/run/suite.h"

namespace derail::props::job {
namespace {

constexpr std::uint64_t kRunsToShrinkFaults = 6;
constexpr std::uint64_t kRunsToShrinkOrder = 32;

/// What makes two findings one: their cause and their place.
using FindingKey = std::pair<std::string, sim::job::Site>;

FindingKey key_of(const Violation& shown) {
  return {shown.invariant, {shown.details["function"], shown.details["file"]}};
}

FindingKey key_of(const JobFailure& failure) { return {failure.run.scenario.found, failure.site}; }

const Violation* find_shown(const Outcome& outcome, const FindingKey& key) {
  const auto found = std::ranges::find_if(
      outcome.concluded, [&](const Violation& each) { return key_of(each) == key; });
  return found == outcome.concluded.end() ? nullptr : &*found;
}

/// The scenario that repeats the run of `outcome`.
Scenario as_it_ran(Scenario scenario, const Outcome& outcome) {
  scenario.schedule = {Schedule::Kind::recorded, 0, outcome.recording};
  for (auto idle = outcome.idle_faults.rbegin(); idle != outcome.idle_faults.rend(); ++idle) {
    scenario.faults.erase(scenario.faults.begin() + static_cast<std::ptrdiff_t>(*idle));
  }
  return scenario;
}

/// `scenario` has just given `outcome`, and `shown` is one of its findings.
Json finding_message(std::uint64_t run, Scenario scenario, Outcome outcome,
                     const Violation& shown) {
  const auto [cause, site] = key_of(shown);
  scenario = as_it_ran(std::move(scenario), outcome);
  scenario.workload["cause"] = cause;
  scenario.workload["place"] = text_of(site);
  outcome.violation = shown;
  std::ranges::find(outcome.events, sim::EventKind::violation, &sim::Event::kind)->text =
      shown.explanation;
  Json message = {{"finding", to_json(failed_run(run, std::move(scenario), outcome))},
                  {"details", shown.details},
                  {"repeats", true},
                  {"events", Json::array()}};
  for (const sim::Event& event : outcome.events) {
    message["events"].push_back(
        {event.time.count(), event.lane, event.kind, event.text, event.link});
  }
  return message;
}

/// With real processes, whose output and files go to `folder`.
Outcome execute_and_keep(const JobSpec& job, const Scenario& scenario, const std::string& folder) {
  JobRunner::of(job).kept_in = folder;
  const AtExit at_exit([&] { JobRunner::of(job).kept_in.clear(); });
  return execute(job_suite(), scenario);
}

struct MadeRun {
  Outcome outcome;
  int jobs_not_started = 0;
  /// As JobSearchResult::overruled_runs.
  bool is_overruled = false;
};

/// Makes a run with short cuts. If that shows anything but the findings in `told`, a plain run
/// decides.
MadeRun make_quickly(const JobSpec& job, const Scenario& scenario,
                     const std::set<FindingKey>& told) {
  JobRunner& runner = JobRunner::of(job);
  Outcome quick;
  bool had_real_ranks = false;
  try {
    const auto use = runner.with_short_cuts([&] { quick = execute(job_suite(), scenario); });
    had_real_ranks = use.jobs_not_started < scenario.workload["jobs"];
    const auto is_told = [&](const Violation& each) { return told.contains(key_of(each)); };
    if (use.is_story_whole || std::ranges::all_of(quick.concluded, is_told)) {
      return {std::move(quick), use.jobs_not_started};
    }
  } catch (const UsageError&) {
    return {execute(job_suite(), scenario)};
  }
  Outcome plain = execute(job_suite(), scenario);
  // Real ranks have failed once and not again, which is a finding that does not repeat.
  const bool is_flaky = had_real_ranks && runner.has_varied() && plain.concluded.empty();
  if (is_flaky) return {std::move(quick)};
  const bool is_overruled = plain.concluded.empty();
  return {std::move(plain), 0, is_overruled};
}

/// "about 3 min".
std::string roughly(std::chrono::duration<double> time) {
  const auto seconds = std::lround(time.count());
  return seconds < 100 ? fmt::format("about {} s", seconds)
                       : fmt::format("about {} min", (seconds + 30) / 60);
}

JobFailure failure_in(const Json& message) {
  const Json& details = message["details"];
  JobFailure found{.run = failed_run_from_json(message["finding"]),
                   .site = {details["function"], details["file"]},
                   .repeats = message["repeats"],
                   .figures = details["figures"],
                   .kept_in = message.value("kept_in", "")};
  for (const Json& event : message["events"]) {
    found.events.push_back({Duration(event[0].get<std::int64_t>()), event[1].get<std::string>(),
                            event[2].get<sim::EventKind>(), event[3].get<std::string>(),
                            event[4].get<std::uint64_t>()});
  }
  return found;
}

void add_tried_fault(const Scenario& scenario, const Json& causes, std::vector<TriedFault>& all) {
  const std::optional<sim::Fault> fault = sole_fault(scenario);
  if (!fault) return;
  const auto known = std::ranges::find(all, *fault, &TriedFault::fault);
  TriedFault& tried = known == all.end() ? all.emplace_back(TriedFault{*fault}) : *known;
  for (const Json& cause : causes) tried.causes.insert(cause.get<std::string>());
}

/// Has the workers call `work`. An error in it ends all, unless they were being stopped anyway.
void run_watched(const JobSpec& job, WorkPlan workers, const decltype(WorkPlan::work)& work) {
  workers.work = [&](std::uint64_t item, Worker& worker) {
    JobRunner::of(job).keep_going = [&] { return worker.keep_going(); };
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

void shrink_all(const JobSpec& job, std::vector<JobFailure>& findings, WorkPlan workers) {
  workers.items = findings.size();
  workers.time_limit.reset();
  workers.on_message = [&](const Json& message) {
    JobFailure& found = findings[message["item"].get<std::size_t>()];
    const std::uint64_t original_events = found.run.events;
    found = failure_in(message);
    found.run.original_events = original_events;
    return true;
  };
  show_progress(fmt::format("shrinking {}", counted(findings.size(), "failure")));
  run_watched(job, workers, [&](std::uint64_t item, Worker& worker) {
    const JobFailure& found = findings[item];
    Scenario scenario = found.run.scenario;
    const auto cause_of = [](const JobFailure& each) { return each.run.scenario.found; };
    if (!found.repeats || &*std::ranges::find(findings, scenario.found, cause_of) != &found) return;
    const bool has_order = !scenario.schedule->recording.answers.empty();
    if (!has_order && scenario.faults.size() < 2 && scenario.workload["jobs"] < 3) return;
    scenario =
        shrink(job_suite(), scenario, {}, has_order ? kRunsToShrinkOrder : kRunsToShrinkFaults);
    const std::string folder = fmt::format("{}-shrunk-{}", found.kept_in, item);
    const Outcome outcome = execute_and_keep(job, scenario, folder);
    const Violation* shown = find_shown(outcome, key_of(found));
    if (shown == nullptr) return;
    Json message = finding_message(found.run.run, scenario, outcome, *shown);
    message["item"] = item;
    message["kept_in"] = folder;
    worker.send(message);
  });
}

}  // namespace

JobSearchResult search_job(const Plan& plan, std::uint64_t runs, WorkPlan workers) {
  const JobSpec& job = plan.setup().job;
  JobSearchResult result{.kept = std::make_shared<TemporaryDirectory>("kept")};
  std::map<FindingKey, JobFailure> earliest;
  const auto started = std::chrono::steady_clock::now();
  std::uint64_t done = 0;
  workers.on_message = [&](const Json& message) {
    if (message.contains("finding")) {
      const JobFailure found = failure_in(message);
      const auto [kept, is_new] = earliest.try_emplace(key_of(found), found);
      const auto rank = [](const JobFailure& each) {
        return std::pair(!each.repeats, each.run.run);
      };
      if (rank(found) < rank(kept->second)) kept->second = found;
      return true;
    }
    const auto run = message["run"].get<std::uint64_t>();
    const Case tried = plan.at(run);
    CheckTally& tally = result.checks[tried.check];
    ++tally.runs;
    result.jobs += tried.scenario.workload["jobs"].get<std::uint64_t>();
    result.overruled_runs += message["overruled"] == true ? 1 : 0;
    result.jobs_not_started += message["not_started"].get<std::uint64_t>();
    if (!message["measured"].is_null()) {
      tally.all_measured.push_back(tally.measured = message["measured"]);
    }
    if (!message["charts"].empty() && run < tally.charted_run) {
      tally.charts = message["charts"].get<std::vector<Json>>();
      tally.charted_run = run;
    }
    if (message["struck"] == true)
      add_tried_fault(tried.scenario, message["causes"], result.faults);
    ++tally.kinds[std::string(tried.kind)];
    tally.planned_runs += run < plan.planned().size() ? 1 : 0;
    for (const Json& cause : message["causes"]) tally.causes.insert(cause.get<std::string>());
    const std::chrono::duration<double> spent = std::chrono::steady_clock::now() - started;
    ++done;
    auto left = spent * (static_cast<double>(runs - done) / static_cast<double>(done));
    if (workers.time_limit)
      left = std::clamp<decltype(left)>(*workers.time_limit - spent, {}, left);
    const bool has_end = !workers.time_limit || runs <= plan.planned().size();
    show_progress(fmt::format("run {} of {}{}, {} left; {}", done,
                              has_end ? runs : plan.planned().size(), has_end ? "" : " planned",
                              roughly(left), counted(earliest.size(), "finding")));
    return true;
  };
  // Each worker has its own, and takes its runs in rising order.
  std::set<FindingKey> told;
  const auto make_run = [&](std::uint64_t run, Worker& worker) {
    const Case tried = plan.at(run);
    const auto [outcome, jobs_not_started, is_overruled] = make_quickly(job, tried.scenario, told);
    std::optional<Outcome> again;
    Json causes = Json::array();
    for (const Violation& shown : outcome.concluded) {
      causes.push_back(shown.invariant);
      if (told.contains(key_of(shown))) continue;
      const std::string folder = *result.kept / std::to_string(run);
      if (!again) again = execute_and_keep(job, as_it_ran(tried.scenario, outcome), folder);
      Json message = finding_message(run, tried.scenario, outcome, shown);
      message["repeats"] = find_shown(*again, key_of(shown)) != nullptr;
      if (message["repeats"] == true) {
        told.insert(key_of(shown));
        message["kept_in"] = folder;
      }
      worker.send(message);
    }
    worker.send(
        {{"run", run},
         {"causes", causes},
         {"measured", outcome.measured},
         {"charts", outcome.figures.contains("charts") ? outcome.figures["charts"] : Json()},
         {"struck", std::ranges::count(outcome.idle_faults, 0U) == 0},
         {"not_started", jobs_not_started},
         {"overruled", is_overruled}});
  };
  const std::uint64_t untimed = std::min<std::uint64_t>(
      runs, std::ranges::find(plan.planned(), false, &Case::is_untimed) - plan.planned().begin());
  WorkPlan first = workers;
  first.items = untimed;
  first.time_limit.reset();
  if (untimed > 0) run_watched(job, first, make_run);
  workers.items = runs - untimed;
  if (workers.items > 0 && !interrupted()) {
    run_watched(job, workers,
                [&](std::uint64_t item, Worker& worker) { make_run(untimed + item, worker); });
  }
  for (auto& [key, found] : earliest) result.failures.push_back(std::move(found));
  std::ranges::stable_sort(result.failures, {}, [](const JobFailure& found) {
    return std::pair(!found.repeats, found.run.run);
  });
  shrink_all(job, result.failures, workers);
  return result;
}

}  // namespace derail::props::job
