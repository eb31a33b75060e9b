#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "model/env/error.h"
#include "model/os/interrupts.h"
#include "model/text/words.h"
#include "props/cli/baseline_flags.h"
#include "props/cli/commands.h"
#include "props/cli/findings.h"
#include "props/cli/gradient_table.h"
#include "props/cli/run_coverage.h"
#include "props/cli/verdict.h"
#include "props/harness/terminal.h"
#include "props/tools/run/baseline.h"
#include "props/tools/run/command_line.h"
#include "props/tools/run/search.h"
#include "props/tools/run/subject.h"

namespace derail::cli {
namespace {

namespace job = props::job;
using RunClock = std::chrono::steady_clock;

constexpr std::chrono::seconds kDefaultJobSearchTime{45};

struct RunFlags {
  job::JobSpec job;
  std::int64_t ranks = 1;
  std::string resume_arguments;
  std::optional<std::string> same_as;
  std::optional<std::int64_t> same_as_ranks;
  std::optional<std::string> only;
  std::string model = "kill";
  std::string device = "cpu";
  std::optional<std::chrono::milliseconds> job_timeout;
  std::optional<std::int64_t> runs;
  std::optional<std::chrono::milliseconds> time;
  std::int64_t seed = 1;
  std::string out = "derail-out";
  WorkerFlags workers;
  BaselineFlags baselines;
  ReportFlags reports{.opens_on_overview = true};
};

job::JobSpec job_of(const RunFlags& flags) {
  job::JobSpec job = flags.job;
  if (job.command.empty()) throw UsageError("a command is required, after --: python train.py");
  job.ranks = static_cast<int>(flags.ranks);
  job.resume_arguments = job::split_words(flags.resume_arguments, "--resume-args");
  if (flags.same_as || flags.same_as_ranks) {
    job.other_arguments = job::split_words(flags.same_as.value_or(""), "--same-as");
    job.other_ranks = static_cast<int>(flags.same_as_ranks.value_or(flags.ranks));
    if (job.other_arguments.empty() && job.other_ranks == job.ranks) {
      throw UsageError(
          "--same-as and --same-as-nproc leave the job as it is. Give its other form, as in "
          "--same-as '--batch 8 --accumulate 1'.");
    }
  }
  job.on_gpu = flags.device == "cuda";
  job.time_limit = flags.job_timeout.value_or(job.time_limit);
  return job;
}

std::set<job::Check> checks_of(const RunFlags& flags) {
  if (!flags.only) return {job::kChecks.begin(), job::kChecks.end()};
  const auto& names = job::kCheckNames;
  std::set<job::Check> checks;
  for (const auto range : std::views::split(*flags.only, ',')) {
    const std::string_view word(range.begin(), range.end());
    const auto named = std::ranges::find(names, word);
    if (named == names.end()) {
      throw UsageError("--only: " + unknown_word("check", word, {names.begin(), names.end()}));
    }
    checks.insert(static_cast<job::Check>(named - names.begin()));
  }
  if (checks.empty()) throw UsageError("--only is empty. Name checks, as in resume,preempt.");
  return checks;
}

props::ReportCase describe_job_finding(const RunFlags& flags, const job::JobFinding& found,
                                       bool known, Result& result) {
  const props::Finding& finding = found.finding;
  const std::string& cause = finding.scenario.found;
  const std::string check(job::name_of(found.check));
  const std::string file = write_scenario(flags.out, finding.scenario);
  std::vector<std::string> story = finding.story;
  story.push_back("derail replay " + props::shell_quoted(file));
  result.text += known ? fmt::format("known {}   in the baseline\n\n", cause)
                       : fmt::format("FAILED {}   {} check, run {}\n{}\n", cause, check,
                                     finding.run + 1, indented(story));
  result.json["violations"].push_back({{"cause", cause},
                                       {"check", check},
                                       {"file", file},
                                       {"run", finding.run + 1},
                                       {"known", known},
                                       {"explanation", finding.explanation},
                                       {"story", finding.story}});
  if (!known) result.status = Status::found;
  return {.group = check,
          .name = cause,
          .failed = !known,
          .headline = finding.explanation.substr(0, finding.explanation.find('\n')),
          .story = story,
          .events = found.events,
          .skipped = known,
          .comparison = found.comparison};
}

/// The table goes in the text, and the picture with each case of the check.
void add_gradients(const Json& account, Result& result, std::vector<props::ReportCase>& cases) {
  const std::vector<std::string> table =
      account.is_null() ? std::vector<std::string>() : gradient_table(account);
  if (table.empty()) return;
  result.text += fmt::format("The weight of each backward in its update\n{}\n", indented(table));
  for (props::ReportCase& entry : cases) {
    if (entry.group == job::name_of(job::Check::gradients)) entry.gradients = account;
  }
}

job::JobSearchResult search_with(const RunFlags& flags, const job::JobSpec& job,
                                 const job::Plan& plan, RunClock::time_point started) {
  props::WorkPlan workers = flags.workers.plan();
  if (job.on_gpu && !flags.workers.jobs) workers.jobs = 1;
  if (!flags.runs) {
    // The imports and the first runs count, but may not use up all of it.
    const std::chrono::milliseconds whole = flags.time.value_or(kDefaultJobSearchTime);
    const auto spent = std::chrono::floor<std::chrono::milliseconds>(RunClock::now() - started);
    workers.time_limit = std::max(whole - spent, whole / 2);
  }
  const std::uint64_t planned = plan.planned().size();
  const std::uint64_t wanted = flags.runs.value_or(flags.time ? INT64_MAX : planned);
  return job::search_job(job, plan, plan.is_endless() ? wanted : std::min(wanted, planned),
                         workers);
}

Result run_job(const RunFlags& flags) {
  if (flags.runs && flags.time) throw UsageError("give --runs or --time, not both");
  const job::JobSpec job = job_of(flags);
  const std::set<job::Check> checks = checks_of(flags);
  if (job.other_ranks != 0 && !checks.contains(job::Check::gradients)) {
    throw UsageError("--same-as is part of the gradients check. Add gradients to --only.");
  }
  auto baseline = flags.baselines.read<job::Baseline>();
  catch_interrupts();
  const auto started = RunClock::now();
  const job::Reference& reference = job::Subject::of(job).reference();
  const job::Plan plan(job, reference, checks, flags.seed, flags.model == "power");
  const job::JobSearchResult found = search_with(flags, job, plan, started);
  const std::chrono::duration<double> took = RunClock::now() - started;

  const RunCoverage coverage{reference, plan, checks, found, job.other_ranks != 0};
  const std::optional<std::string> no_pass = coverage.why_no_pass();
  if (!flags.baselines.write_to.empty() && !no_pass) {
    baseline = flags.baselines.write<job::Baseline>(found.findings);
  }
  const std::vector<std::string> unseen = baseline.unseen(found.findings);
  Result result{.json = {{"runs", coverage.runs()},
                         {"violations", Json::array()},
                         {"checks", coverage.checks_json()},
                         {"gradients", found.gradients},
                         {"seed", flags.seed},
                         {"seconds", took.count()},
                         {"interrupted", interrupted()},
                         {"not_seen", unseen}}};
  std::vector<props::ReportCase> cases;
  cases.reserve(found.findings.size());
  for (const job::JobFinding& finding : found.findings) {
    cases.push_back(describe_job_finding(flags, finding, baseline.covers(finding), result));
  }
  result.text += unseen_line(unseen);
  std::ranges::move(coverage.held_cases(), std::back_inserter(cases));
  add_gradients(found.gradients, result, cases);
  describe_scope(coverage.tested(), coverage.gaps(), result, cases);
  result.text +=
      fmt::format("{}{} in {:.1f} s, {}   seed {}\n", interrupted() ? "Interrupted: " : "",
                  counted(coverage.runs(), "run"), took.count(),
                  found.findings.empty() ? "no finding" : counted(found.findings.size(), "finding"),
                  flags.seed);
  if (no_pass) withhold_pass("run", *no_pass, result, cases);
  flags.reports.write("derail run", cases);
  return result;
}

}  // namespace

void add_run_command(Command& derail) {
  Command command = derail.add_command(
      "run", "Test an unmodified training job: its resumes, preemptions, orders and gradients",
      {"derail run --nproc 2 -- python train.py --out {}",
       "derail run --dir checkpoints --resume-args '--resume {latest}' -- python train.py",
       "derail run --only gradients --same-as '--batch 8 --gas 1' -- python train.py --gas 4",
       "derail run --nproc 2 --only schedule --time 5m --html report.html -- python -m my.train"});
  const auto flags = std::make_shared<RunFlags>();
  command.integer("--nproc", flags->ranks, 1, job::kMaxRanks, "Ranks");
  command.text("--dir", flags->job.directory,
               "Where a job with a fixed path saves. It works on a copy, so this stays as it is");
  command.text("--resume-args", flags->resume_arguments,
               "Added when the job is started again; {latest} is its newest checkpoint");
  command.text("--only", flags->only, "Only these checks: resume,preempt,schedule,gradients");
  command.text("--same-as", flags->same_as,
               "Added to ARGS for a second form of the job, which should make the same updates");
  command.integer("--same-as-nproc", flags->same_as_ranks, 1, job::kMaxRanks,
                  "The ranks of that second form (default: --nproc)");
  command.choice("--model", flags->model, {"kill", "power"},
                 "Process death only, or power loss as well");
  command.choice("--device", flags->device, {"cpu", "cuda"},
                 "Where a script that names CUDA runs; with cuda, all ranks share one GPU");
  command.integer("--runs", flags->runs, 1, 1'000'000'000, "Make this many runs");
  command.duration("--time", flags->time,
                   "Search this long (default: the planned runs, for at most 45s)");
  command.duration("--job-timeout", flags->job_timeout,
                   "How long one start of the job may take (default 60s)");
  command.integer("--seed", flags->seed, 0, INT64_MAX, "The same seed gives the same runs");
  command.integer("--jobs", flags->workers.jobs, 1, 1024, "Runs at a time (default: one per core)");
  command.text("--out", flags->out, "The folder for scenario files");
  flags->baselines.declare(command);
  flags->reports.declare(command);
  command.texts("command", flags->job.command,
                "PYTHON SCRIPT ARGS, after --. {} in ARGS is a fresh directory to save in");
  command.on_run(
      [flags] { return reporting_errors(flags->reports, "run", [&] { return run_job(*flags); }); });
}

}  // namespace derail::cli
