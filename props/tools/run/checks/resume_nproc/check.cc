// Stops the job after each of its saves, and starts it again on other numbers of ranks.

#include "props/tools/run/checks/check.h"

#include <fmt/format.h>

#include <algorithm>

#include "model/text/words.h"
#include "props/findings/text.h"
#include "props/tools/run/checks/gradients/replicas.h"
#include "props/tools/run/checks/resume_nproc/rest_of_epoch.h"
#include "props/tools/run/checks/resume_nproc/same_batch.h"
#include "props/tools/run/checks/resume_nproc/saved_state.h"
#include "props/tools/run/job_runner.h"
#include "props/tools/run/judge.h"

namespace derail::props::job {
namespace {

using sim::job::JobEnd;

constexpr std::string_view kRestartAdvice =
    "Do not keep what a restart needs in per-rank files, or index it by rank. Save whole tensors, "
    "or use torch.distributed.checkpoint. If a rank finds no saved random state, seed it from its "
    "rank and the step.";
constexpr std::string_view kOwnCodeAdvice =
    "The restart fails in the script's own code. Nothing that it derives from a checkpoint may "
    "assume the number of ranks, as an epoch that is computed from the step does.";
constexpr std::string_view kEndAdvice =
    "Save the epoch, and the total number of samples seen in it. Do not derive them from the step, "
    "since the steps in an epoch change with the number of ranks.";

/// What one run has compared, and what it could not.
struct Compared {
  /// Why the run shows nothing.
  std::string obstacle;
  std::size_t parameters = 0;
  std::int64_t samples = 0, updates = 0;
  std::vector<std::string> gaps;
};

std::int64_t last_save_of(const Reference& reference, const JobLog& job) {
  std::int64_t updates = 0;
  for (const FileWrite& write : job.writes) {
    if (reference.saves.made_by(write)) updates = write.after_update;
  }
  return updates;
}

bool has_pipeline(const JobLog& job) {
  return std::ranges::any_of(job.ranks[0].setup.strategies, [](const std::string& strategy) {
    return strategy.find("pipeline") != std::string::npos;
  });
}

/// The updates before which the job has skipped a step, as after an overflow.
std::set<std::int64_t> updates_after_skips(const JobLog& job) {
  std::set<std::int64_t> updates;
  for (const RankLog& rank : job.ranks) {
    for (const Backward& backward : rank.gradients.backwards) {
      if (backward.traits.contains("follows a skip")) updates.insert(backward.update);
    }
  }
  return updates;
}

/// `fresh` is the job on the restart's ranks, from its beginning.
std::optional<Difference> judge_failure(const JobLog& restart, const JobLog& fresh,
                                        Compared& compared) {
  if (fresh.end != JobEnd::finished) {
    compared.obstacle =
        "on that number of ranks, the job does not finish even without a checkpoint: " +
        failure_of(fresh);
    return std::nullopt;
  }
  const bool is_in_library = restart.problem_site.function.find(" > ") != std::string::npos;
  const std::string how = restart.end == JobEnd::failed ? "the restart fails" : restart.problem;
  return Difference{
      .cause = &kRestartFails,
      .text = with_traceback(how + "\nwithout the checkpoint, the job works on that many ranks",
                             restart),
      .site = restart.problem_site,
      .advice = std::string(is_in_library ? kRestartAdvice : kOwnCodeAdvice)};
}

std::optional<Difference> judge_idle_restart(const JobLog& uninterrupted, std::int64_t saved,
                                             const JobLog& fresh, Compared& compared) {
  const std::vector<GlobalBatch> own = global_batches(fresh);
  if (own.empty()) {
    compared.obstacle =
        "on that number of ranks, the job makes no update even without a checkpoint";
    return std::nullopt;
  }
  const std::vector<GlobalBatch> batches = global_batches(uninterrupted);
  std::size_t left = 0;
  for (std::size_t update = saved; update < batches.size(); ++update) {
    left += batches[update].rows.size();
  }
  // They may be a last batch that it drops.
  if (left < own[0].rows.size()) {
    compared.gaps.emplace_back("a restart that has less than a batch left");
    return std::nullopt;
  }
  return Difference{
      .cause = &kLengthDiffers,
      .text = fmt::format("the restart exits with 0 and makes no update, though {} of {} were left",
                          std::ssize(batches) - saved, batches.size()),
      .advice = std::string(kEndAdvice)};
}

std::optional<Difference> judge_training(const JobLog& uninterrupted, std::int64_t saved,
                                         const JobLog& restart, Compared& compared) {
  // A skipped step takes samples, and moves buffers and averages, before or after the save.
  const std::set<std::int64_t> skips = updates_after_skips(uninterrupted);
  const std::set<std::int64_t> own_skips = updates_after_skips(restart);
  const bool skips_at_save =
      skips.contains(saved + 1) || own_skips.contains(restart.updates_thrown_away + 1);
  const StateComparison state = compare_states(uninterrupted, saved, restart, skips_at_save);
  compared.parameters = state.compared.size();
  if (state.finding) return state.finding;
  if (!state.resumes_after) {
    compared.obstacle = "no parameter has the name and the size that it had";
    return std::nullopt;
  }
  if (!state.not_compared.empty()) {
    compared.gaps.push_back(
        fmt::format("{}, which cannot be gathered by name",
                    some_names({state.not_compared.begin(), state.not_compared.end()})));
  }
  if (skips_at_save) {
    compared.gaps.emplace_back(
        "buffers, untrained weights, samples and updates, where a step beside the save is skipped");
    return std::nullopt;
  }
  if (has_pipeline(uninterrupted) || has_pipeline(restart)) {
    compared.gaps.emplace_back("the samples and updates of a pipeline");
    return std::nullopt;
  }
  const EpochComparison epoch = compare_rest_of_epoch(
      global_batches(uninterrupted), *state.resumes_after, global_batches(restart));
  if (epoch.finding) return epoch.finding;
  compared.samples = epoch.samples;
  if (!epoch.obstacle.empty()) {
    compared.gaps.push_back("the rest of the epoch, since " + epoch.obstacle);
  } else if (epoch.samples == 0) {
    compared.gaps.emplace_back("the rest of an epoch that is less than a batch");
  }
  if (skips.upper_bound(saved) != skips.end() || !own_skips.empty()) {
    compared.gaps.emplace_back(
        "the updates, since different steps may overflow on another number of ranks");
    return std::nullopt;
  }
  const CourseComparison course = compare_course(uninterrupted, *state.resumes_after, restart);
  compared.updates = course.updates;
  if (!course.obstacle.empty()) {
    compared.gaps.push_back(
        fmt::format("{} updates, since {}", course.updates > 0 ? "later" : "the", course.obstacle));
  }
  return course.finding;
}

class ResumeNprocCheck final : public Check {
 public:
  std::string_view name() const override { return "resume-nproc"; }
  /// It has those of the resume check, and restart-fails.
  std::vector<const Cause*> causes() const override { return {}; }
  bool is_implied_by(const JobSpec& job) const override { return !job.resume_ranks.empty(); }
  std::string_view needed_option() const override { return "--resume-nproc"; }

  Obstacle obstacle(const SearchSetup& setup) const override {
    const Reference& reference = setup.reference;
    const auto is_mid_run = [&](std::int64_t save) { return save < reference.updates(); };
    const std::string why = reference.no_restarts ? reference.no_restarts.reason
                            : std::ranges::none_of(reference.save_updates, is_mid_run)
                                ? "the job saves only after its last update"
                                : reference.incomparable;
    // The user has asked for it by its option, so it is no pass if it cannot run.
    return {false, why};
  }

  CheckPlan plan(const SearchSetup& setup) const override {
    std::vector<Cases> by_ranks;
    for (const int ranks : setup.job.resume_ranks) {
      Cases cases;
      for (const std::int64_t save : setup.reference.save_updates) {
        if (save == setup.reference.updates()) continue;
        cases.push_back(make_case(
            "restart", {.job = setup.job, .jobs = 2, .watcher = this, .restart_ranks = ranks},
            {stop_after_save(1, save)}));
      }
      by_ranks.push_back(std::move(cases));
    }
    Cases cases = taking_turns(by_ranks);
    return {.lists = {std::move(cases)}, .turn = 0};
  }

  Watch watch(const JobSpec& /*job*/) const override {
    return {"states",
            {.gradients = true,
             .gathers = true,
             .states = true,
             .samples = true,
             .form = sim::job::ComparedForm()},
            2};
  }

  Judgement judge(const PlayedRun& run) const override {
    const JobLog& restart = run.jobs.back().log;
    const std::int64_t saved = last_save_of(run.reference, run.jobs[0].log);
    Compared compared;
    std::optional<Difference> found;
    if (run.jobs.size() < 2 || saved == 0 || saved >= run.reference.updates()) {
      compared.obstacle = "the first job was not stopped after a save";
    } else {
      found = judge_restart(run, saved, compared);
    }
    const std::string ranks = counted(restart.ranks.size(), "rank");
    Judgement judgement{.measured = {{"ranks", restart.ranks.size()},
                                     {"saved_after", saved},
                                     {"obstacle", compared.obstacle},
                                     {"parameters", compared.parameters},
                                     {"samples", compared.samples},
                                     {"updates", compared.updates},
                                     {"not_tested", compared.gaps}}};
    if (!found) return judgement;
    found->job = static_cast<int>(run.jobs.size());
    found->text = fmt::format("the save after update {} on {} is resumed on {}\n{}", saved,
                              counted(run.jobs[0].log.ranks.size(), "rank"), ranks, found->text);
    judgement.findings = {std::move(*found)};
    return judgement;
  }

  void report(const SearchSetup& /*setup*/, CheckReport& report) const override {
    Json& restarts = report.json["resume_nproc"] = report.tally.all_measured;
    std::sort(restarts.begin(), restarts.end(), [](const Json& one, const Json& other) {
      return std::pair(one["ranks"].get<int>(), one["saved_after"].get<int>()) <
             std::pair(other["ranks"].get<int>(), other["saved_after"].get<int>());
    });
    std::vector<std::string> counts;
    std::set<std::string> gaps;
    std::int64_t samples = 0;
    std::int64_t updates = 0;
    for (const Json& each : restarts) {
      const std::string count = each["ranks"].dump();
      const std::string on = "on " + counted(each["ranks"], "rank");
      if (std::ranges::count(counts, count) == 0) counts.push_back(count);
      samples += each["samples"].get<std::int64_t>();
      updates += each["updates"].get<std::int64_t>();
      for (const Json& gap : each["not_tested"]) {
        const std::string text = fmt::format("{}, {}: {}.", name(), on, gap.get<std::string>());
        if (gaps.insert(text).second) report.gaps.push_back({report.name, text, text});
      }
      const auto has_compared = [&](const Json& other) {
        return other["ranks"] == each["ranks"] && other["parameters"] != 0;
      };
      std::string obstacle = each["obstacle"];
      if (obstacle.empty() && !each["not_tested"].empty() &&
          std::ranges::none_of(restarts, has_compared)) {
        obstacle = fmt::format("it has only {}.", each["not_tested"][0].get<std::string>());
      }
      if (obstacle.empty()) continue;
      report.no_verdict =
          fmt::format("the {} check could not compare {}: {}", name(), on, obstacle);
    }
    if (restarts.empty()) return;
    report.summary +=
        fmt::format(" on {} {}, in which {} came once and {} matched", in_prose(counts),
                    counts == std::vector<std::string>{"1"} ? "rank" : "ranks",
                    counted(samples, "sample"), counted(updates, "update"));
  }

 private:
  std::optional<Difference> judge_restart(const PlayedRun& run, std::int64_t saved,
                                          Compared& compared) const {
    const JobLog& restart = run.jobs.back().log;
    const sim::job::Observation observation = watch(run.job).observation;
    if (restart.end == JobEnd::too_long || restart.end == JobEnd::killed || restart.disturbed) {
      compared.obstacle = "the restart was cut short. " + restart.problem;
      return std::nullopt;
    }
    const auto play_fresh = [&] {
      return run.play_form({static_cast<int>(restart.ranks.size())}, observation);
    };
    if (restart.end != JobEnd::finished) return judge_failure(restart, play_fresh(), compared);
    const JobLog uninterrupted = run.play_form({kSameRanks}, observation);
    require_finished(uninterrupted, "with its dropout off");
    if (updates_seen(uninterrupted.ranks) <= saved) {
      compared.gaps.emplace_back("saves after more updates than derail follows");
      return std::nullopt;
    }
    if (run.jobs.back().start) return judge_training(uninterrupted, saved, restart, compared);
    return judge_idle_restart(uninterrupted, saved, play_fresh(), compared);
  }
};

}  // namespace

const Check& resume_nproc_check() {
  static const ResumeNprocCheck check;
  return check;
}

}  // namespace derail::props::job
