#include "props/cli/shared_flags.h"

#include <sched.h>

#include "props/cli/tensors.h"
#include "props/harness/terminal.h"

namespace derail::cli {
namespace {

int usable_cores() {
  cpu_set_t allowed;
  return ::sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
}

}  // namespace

void WorkerFlags::declare(Command& command) {
  command.integer("--jobs", jobs, 1, 1024, "Worker processes (default: one per core; 1 for cuda)");
  command.choice("--device", device, {"cpu", "cuda"},
                 "The device for the simulated ranks' tensors");
  command.duration("--hang-after", hang_after,
                   "Report a hang if one run takes longer (default 120s)");
}

props::WorkPlan WorkerFlags::plan() const {
  if (device != "cpu") require_tensors("--device " + device);
  props::WorkPlan plan;
  plan.jobs = static_cast<int>(jobs.value_or(device == "cpu" ? usable_cores() : 1));
  plan.hang_after = hang_after.value_or(plan.hang_after);
  plan.prepare = [name = device] { prepare_device(name); };
  return plan;
}

void ReportFlags::declare(Command& command) {
  command.text("--html", html, "Write the report to this file, as one HTML page");
  command.text("--junit", junit, "Write the results to this file, as JUnit XML");
}

void ReportFlags::add_events(props::ReportCase& entry, const props::Scenario& scenario,
                             props::RunOptions options) const {
  if (html.empty()) return;
  prepare_device(options.device);
  options.snapshots = true;
  props::Outcome outcome =
      execute(*props::find_suite(scenario.suite, scenario.source).suite, scenario, options);
  entry.events = std::move(outcome.events);
  entry.updates = std::move(outcome.updates);
  entry.figures = std::move(outcome.figures);
}

void ReportFlags::write(const std::string& title, const std::vector<props::ReportCase>& cases,
                        props::Overview overview) const {
  overview.comes_first = opens_on_overview;
  overview.facts.push_back({"derail", DERAIL_VERSION});
  if (!html.empty()) {
    props::write_output(html, props::html_report(title, cases, overview));
  }
  if (!junit.empty())
    props::write_output(junit, props::junit_report(title, cases, overview.subject));
}

void BaselineFlags::declare(Command& command) {
  command.text("--baseline", read_from, "Pass in spite of the known findings in this file");
  command.text("--write-baseline", write_to, "Write the findings to this file, for --baseline");
}

}  // namespace derail::cli
