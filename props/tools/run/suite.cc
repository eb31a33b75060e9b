#include "props/tools/run/suite.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>

#include "model/env/error.h"
#include "props/findings/listing.h"
#include "props/tools/run/advice.h"
#include "props/tools/run/checks/check.h"
#include "props/tools/run/cluster_advice.h"
#include "props/tools/run/job_runner.h"
#include "props/tools/run/judge.h"
#include "props/tools/run/secrets.h"
#include "props/tools/run/source_file.h"
#include "props/tools/run/update_chart.h"
#include "sim/story.h"

namespace derail::props::job {
namespace {

/// A run with no finding passes only if it could have had one.
void require_comparison(const Reference& reference, const Workload& workload) {
  if (reference.updates() == 0) throw UsageError("the job makes no update that derail can see");
  if (workload.jobs > 1 && reference.no_restarts) throw UsageError(reference.no_restarts.reason);
}

/// The finding that the workload names comes first, since that is the one that the run tells of.
void place_and_order(std::vector<Difference>& findings, const Reference& reference,
                     const Workload& workload) {
  const auto& steps = reference.uninterrupted.ranks[reference.first_training_rank()].steps;
  for (Difference& finding : findings) {
    if (!finding.site) finding.site = {steps.empty() ? "" : steps[0].place.function};
  }
  std::ranges::stable_sort(findings, std::greater(), [&](const Difference& each) {
    const bool has_cause = each.cause->invariant.name == workload.cause;
    return std::pair(has_cause, has_cause && text_of(*each.site) == workload.place);
  });
}

/// The lines of the user's code that the story of `found` points to.
Json sources_of(const Difference& found, std::span<const sim::Event> events,
                const JobRunner& runner) {
  std::vector<std::string> story = sim::tell_story(events);
  story.push_back(found.text);
  return source_listings(story, [&](const std::string& file) {
    return runner.folders().in_users_terms(users_source(file, runner.code_folders()));
  });
}

/// For a run whose jobs are not kept.
Json outputs_of_failed(std::span<const PlayedJob> jobs) {
  Json outputs = Json::array();
  for (std::size_t index = 0; index < jobs.size(); ++index) {
    if (jobs[index].log.output.empty()) continue;
    outputs.push_back(output_listing(fmt::format("What job {} printed as it failed", index + 1),
                                     without_quoted_secrets(jobs[index].log.output)));
  }
  return outputs;
}

class JobSuite final : public Suite {
 public:
  std::string_view name() const override { return "job"; }

  std::vector<Invariant> invariants() const override {
    std::vector<Invariant> all;
    for (const Cause* cause : all_causes()) all.push_back(cause->invariant);
    return all;
  }

  Scenario generate(Draw& /*draw*/, const SearchSpace& /*space*/) const override {
    throw UsageError("the job suite needs a job: use `derail run`");
  }

  std::vector<Json> simpler(const Json& workload) const override {
    Workload fewer = read_workload(JsonView(workload, "workload"));
    if (--fewer.jobs == 0) return {};
    return {to_json(fewer)};
  }

  std::optional<FaultTargets> fault_targets() const override {
    return FaultTargets{
        {"job", "rank N", "rank N thread N", "machine N"}, {"job N", "job N update N"}, true};
  }

  void prepare(const JsonView& workload) const override {
    JobRunner::of(read_workload(workload).job);
  }

  void run(const JsonView& view, Run& run) const override {
    const Workload workload = read_workload(view);
    const JobRunner& runner = JobRunner::of(workload.job);
    const Reference& reference = runner.reference();
    const Check* watcher = workload.watcher;
    const Watch watch = watcher ? watcher->watch(workload.job) : Watch();
    const std::vector<PlayedJob> jobs =
        runner.play(run.world(), {.jobs = workload.jobs,
                                  .observation = watch.observation,
                                  .restart_ranks = workload.restart_ranks,
                                  .reads_files = watch.reads_files,
                                  .kept_in = runner.kept_in});
    const auto& events = run.world().trace().events();
    Judgement judgement = watcher
                              ? watcher->judge({workload.job, reference, jobs, events,
                                                std::bind_front(&JobRunner::play_form, &runner)})
                              : Judgement{compare_with_uninterrupted(reference, jobs, events)};
    if (judgement.findings.empty()) require_comparison(reference, workload);
    for (Difference& found : judgement.findings) add_cluster_evidence(jobs, found);
    place_and_order(judgement.findings, reference, workload);

    const bool lost_power =
        std::ranges::any_of(jobs, [](const PlayedJob& job) { return job.log.lost_power; });
    Json figures = watcher ? watcher->figures_of(judgement.measured) : Json::object();
    if (!watcher && jobs.size() > 1 && !judgement.findings.empty()) {
      if (auto chart = update_chart(reference, jobs)) judgement.charts = {std::move(*chart)};
    }
    for (Chart& chart : judgement.charts) figures["charts"].push_back(to_json(std::move(chart)));
    std::vector<Violation> violations;
    for (const Difference& found : judgement.findings) {
      figures["comparison"] = found.comparison;
      figures["sources"] = sources_of(found, events, runner);
      figures["outputs"] = outputs_of_failed(jobs);
      violations.push_back(
          {std::string(found.cause->invariant.name),
           runner.folders().in_users_terms(found.text + '\n' +
                                           advice_lines(found, reference, lost_power)),
           {{"function", found.site->function}, {"file", found.site->file}, {"figures", figures}}});
    }
    run.conclude(invariants(), std::move(violations));
    run.show_figures(run.failed() ? run.violation()->details["figures"] : figures);
    run.set_measured(std::move(judgement.measured));
  }
};

}  // namespace

const Suite& job_suite() {
  static const JobSuite suite;
  return suite;
}

}  // namespace derail::props::job
