// Compares the job with a second form of it: the user's, or one without accumulation.

#include "props/tools/run/checks/check.h"

#include <fmt/format.h>

#include "model/env/error.h"
#include "model/text/words.h"
#include "props/tools/run/checks/same_as/comparison.h"
#include "props/tools/run/job_runner.h"

namespace derail::props::job {
namespace {

struct SecondForm {
  JobForm start;
  std::int64_t merged = 1;
  std::string description;
};

bool has_users_form(const JobSpec& job) { return job.other_ranks != 0; }

/// The one that would show most comes first.
std::vector<SecondForm> merged_forms(const Reference& reference) {
  const sim::job::Setup& setup = reference.uninterrupted.ranks[0].setup;
  const auto ranks = static_cast<int>(reference.uninterrupted.ranks.size());
  std::vector<SecondForm> forms;
  const auto add = [&](int fewer) {
    const std::int64_t merged = setup.accumulation * ranks / fewer;
    if (merged < 2) return;
    forms.push_back({{fewer},
                     merged,
                     fmt::format("with no accumulation, micro-batches {} times as large and {}",
                                 merged, counted(fewer, "rank"))});
  };
  if (ranks > 1 && reference.can_run_on_one_rank) add(1);
  add(ranks);
  return forms;
}

class SameAsCheck final : public Check {
 public:
  std::string_view name() const override { return "same-as"; }
  std::vector<const Cause*> causes() const override { return {&kUpdateDiffers}; }
  bool is_implied_by(const JobSpec& job) const override { return has_users_form(job); }

  Obstacle obstacle(const SearchSetup& setup) const override {
    if (has_users_form(setup.job) || !merged_forms(setup.reference).empty()) return {};
    return {true, setup.reference.uninterrupted.ranks[0].setup.accumulation == 0
                      ? "derail can change gradient accumulation only through a framework's "
                        "setting, and the job has none. Give the job's own options for another "
                        "split of the same batch, as in --same-as '--batch 8 --accumulation 1'"
                      : "the job does not accumulate gradients"};
  }

  CheckPlan plan(const SearchSetup& setup) const override {
    Case only = make_case("second form", {.job = setup.job, .watcher = this});
    // The user has asked for it by name, so it comes early.
    only.is_untimed = has_users_form(setup.job);
    return {.lists = {{only}}, .turn = only.is_untimed ? 0 : INT32_MAX};
  }

  Watch watch(const JobSpec& job) const override {
    const sim::job::ComparedForm form{.clips = has_users_form(job)};
    return {"forms", {.gradients = true, .gathers = true, .form = form}, 1};
  }

  Judgement judge(const PlayedRun& run) const override {
    if (has_users_form(run.job)) {
      return compare(run,
                     {{run.job.other_ranks, run.job.other_arguments}, 1, "as --same-as gives it"});
    }
    const JobLog& log = run.jobs[0].log;
    Judgement judgement{.measured = measured({.obstacle = "the job has no second form"}, {})};
    const std::string why = log.end == sim::job::JobEnd::finished
                                ? why_batches_matter(WholeModel(log.ranks))
                                : "the job does not finish with its dropout and clipping off";
    if (!why.empty()) return {.measured = measured({.obstacle = why}, {})};
    for (const SecondForm& form : merged_forms(run.reference)) {
      judgement = compare(run, form);
      if (judgement.measured["obstacle"].get<std::string>().empty()) break;
    }
    return judgement;
  }

  void report(const SearchSetup& setup, CheckReport& report) const override {
    const Json& result = report.tally.measured;
    if (result.is_null()) return;
    report.why_not_run = result["obstacle"];
    report.is_not_applicable = !report.why_not_run.empty() && !has_users_form(setup.job);
    report.tally.kinds = {{"update", result["updates"]}};
    report.summary =
        fmt::format("{} matched those of a second form of the job, {}",
                    counted(result["updates"], "update"), result["form"].get<std::string>());
    if (result["new_weights"] != 0) {
      report.summary += fmt::format(", with the same new initial weights for {} in both",
                                    counted(result["new_weights"], "parameter"));
    }
    report.json["same_as"] = result;
    if (has_users_form(setup.job)) {
      report.json["gradients"]["same_as"] = {{"updates", result["updates"]},
                                             {"obstacle", result["obstacle"]}};
    }
  }

 private:
  static Json measured(const FormComparison& comparison, const SecondForm& form,
                       std::size_t new_weights = 0) {
    return {{"updates", comparison.updates},
            {"obstacle", comparison.obstacle},
            {"form", form.description},
            {"new_weights", new_weights}};
  }

  Judgement compare(const PlayedRun& run, const SecondForm& form) const {
    sim::job::Observation own = watch(run.job).observation;
    sim::job::Observation theirs = own;
    sim::job::ComparedForm merged = own.form.value_or(sim::job::ComparedForm());
    merged.merged = form.merged;
    merged.micro_batch = form.merged * run.reference.uninterrupted.ranks[0].setup.micro_batch;
    theirs.form = merged;
    JobLog job = run.jobs[0].log;
    JobLog other = run.play_form(form.start, theirs);
    const auto sizes = weights_to_replace(WholeModel(job.ranks), WholeModel(other.ranks));
    if (other.end == sim::job::JobEnd::finished && !sizes.empty()) {
      own.form = {.clips = merged.clips, .new_weights = merged.new_weights = sizes};
      theirs.form = merged;
      job = run.play_form({kSameRanks}, own);
      other = run.play_form(form.start, theirs);
    }
    for (const JobLog* log : {&job, &other}) {
      if (log->end == sim::job::JobEnd::finished) continue;
      if (has_users_form(run.job)) {
        throw UsageError(fmt::format(
            "{} does not finish: {}",
            log == &job ? "with its dropout off, the job" : "the job's other form, of --same-as,",
            failure_of(*log)));
      }
      const std::string why = fmt::format("the job does not finish {}: {}", form.description,
                                          log->problem.substr(0, log->problem.find('\n')));
      return {.measured = measured({.obstacle = why}, form)};
    }
    FormComparison comparison = compare_forms(WholeModel(job.ranks), WholeModel(other.ranks),
                                              {form.merged, !sizes.empty()});
    Judgement judgement{.measured = measured(comparison, form, sizes.size())};
    if (!comparison.finding) return judgement;
    if (form.merged > 1) {
      comparison.finding->text +=
          "\nthe other form is the same job, which derail ran " + form.description;
    }
    judgement.findings = {std::move(*comparison.finding)};
    return judgement;
  }
};

}  // namespace

const Check& same_as_check() {
  static const SameAsCheck check;
  return check;
}

}  // namespace derail::props::job
