#include "props/tools/run/suite.h"

#include <fmt/format.h>

#include <algorithm>

#include "model/env/error.h"
#include "props/tools/run/gradients/account.h"
#include "props/tools/run/judge.h"

namespace derail::props::job {
namespace {

std::vector<Difference> judge_gradients(const JobSpec& job, const JobLog& log, Run& run) {
  if (log.end != sim::job::JobEnd::finished) {
    throw UsageError(fmt::format(
        "the job does not finish while derail watches its gradients; --only can leave that check "
        "out. {}\n{}",
        log.problem, log.output));
  }
  const std::optional<JobLog> other =
      job.other_ranks == 0 ? std::nullopt : std::optional(Subject::of(job).play_other_form());
  GradientAccount account = account_for_gradients(log.ranks, other ? &other->ranks : nullptr);
  run.show_gradients(std::move(account.json));
  return std::move(account.findings);
}

class JobSuite final : public Suite {
 public:
  std::string_view name() const override { return "job"; }

  std::vector<Invariant> invariants() const override {
    std::vector<Invariant> all;
    for (const Cause* cause : kCauses) all.push_back(cause->invariant);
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
    return FaultTargets{{"job", "rank N", "rank N thread N"}, {"job N", "job N update N"}, true};
  }

  void prepare(const JsonView& workload) const override {
    Subject::of(read_workload(workload).job);
  }

  void run(const JsonView& view, Run& run) const override {
    const Workload workload = read_workload(view);
    const Subject& subject = Subject::of(workload.job);
    const std::vector<PlayedJob> jobs =
        subject.play(run.world(), workload.jobs, workload.poison, workload.gradients);
    const std::vector<Difference> findings =
        workload.gradients
            ? judge_gradients(workload.job, jobs[0].log, run)
            : judge(subject.reference(), jobs, workload.poison, run.world().trace().events());
    if (findings.empty()) return;
    auto told = std::ranges::find(findings, workload.cause, [](const Difference& finding) {
      return finding.cause->invariant.name;
    });
    if (told == findings.end()) told = findings.begin();
    for (const Difference& finding : findings) {
      run.check(finding.cause->invariant, true, [] { return ""; });
    }
    run.show_comparison(told->updates);
    const bool lost_power =
        std::ranges::any_of(jobs, [](const PlayedJob& job) { return job.log.lost_power; });
    run.check(told->cause->invariant, false, [&] {
      return fmt::format("{}\nAdvice: {}", told->text,
                         lost_power ? kPowerAdvice : told->cause->advice);
    });
  }
};

}  // namespace

const Suite& job_suite() {
  static const JobSuite suite;
  return suite;
}

}  // namespace derail::props::job
