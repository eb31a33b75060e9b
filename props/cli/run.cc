#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <ranges>

#include "model/backends/local.h"
#include "model/env/error.h"
#include "model/os/interrupts.h"
#include "model/text/words.h"
#include "props/cli/commands.h"
#include "props/cli/shared_flags.h"
#include "props/cli/verdict.h"
#include "props/tools/run/command_line.h"
#include "props/tools/run/job_runner.h"
#include "props/tools/run/report.h"
#include "props/tools/run/secrets.h"

namespace derail::cli {
namespace {

namespace job = props::job;
using RunClock = std::chrono::steady_clock;

/// Of all workers together, so that a tiny job stays within 8 GiB on a machine with many cores.
constexpr int kMostRanksAtOnce = 4 * job::kMaxRanks;

struct RunFlags {
  job::JobSpec job;
  std::optional<std::int64_t> ranks;
  std::string resume_arguments;
  std::optional<std::string> same_as;
  std::optional<std::int64_t> same_as_ranks;
  std::optional<std::string> resume_ranks;
  std::optional<std::int64_t> machines;
  std::string storage = "shared";
  std::optional<std::string> only;
  std::optional<std::string> skip;
  bool allows_network = false;
  bool starts_every_job = false;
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

std::set<int> counts_in(const std::string& list) {
  std::set<int> counts;
  for (const auto range : std::views::split(list, ',')) {
    const std::string_view word(range.begin(), range.end());
    int count = 0;
    const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), count);
    if (end != word.data() + word.size() || count < 1 || count > job::kMaxRanks) {
      throw UsageError(fmt::format("--resume-nproc: \"{}\" is no number from 1 to {}",
                                   shortened(word), job::kMaxRanks));
    }
    counts.insert(count);
  }
  if (counts.empty() || counts.size() > job::kMaxResumeCounts) {
    throw UsageError(fmt::format("--resume-nproc takes 1 to {} numbers of ranks, as in 1,4",
                                 job::kMaxResumeCounts));
  }
  return counts;
}

job::JobSpec job_of(const RunFlags& flags) {
  job::JobSpec job = flags.job;
  if (job.command.empty()) throw UsageError("a command is required, after --: python train.py");
  job.ranks = static_cast<int>(flags.ranks.value_or(0));
  job.resume_arguments = job::split_words(flags.resume_arguments, "--resume-args");
  if (flags.same_as || flags.same_as_ranks) {
    job.other_arguments = job::split_words(flags.same_as.value_or(""), "--same-as");
    job.other_ranks = static_cast<int>(flags.same_as_ranks.value_or(job::kSameRanks));
    if (job.other_arguments.empty() && (!flags.same_as_ranks || job.other_ranks == job.ranks)) {
      throw UsageError(
          "--same-as and --same-as-nproc leave the job as it is. Give its other form, as in "
          "--same-as '--batch 8 --accumulate 1'.");
    }
  }
  if (flags.resume_ranks) job.resume_ranks = counts_in(*flags.resume_ranks);
  job.machines = static_cast<int>(flags.machines.value_or(0));
  const auto& storages = sim::job::kStorageKinds;
  job.storage = static_cast<sim::job::StorageKind>(std::ranges::find(storages, flags.storage) -
                                                   storages.begin());
  if (flags.model == "power") job::require_one_disk(job);
  job.on_gpu = flags.device == "cuda";
  job.time_limit = flags.job_timeout.value_or(job.time_limit);
  return job::without_secrets(job);
}

std::vector<std::string_view> check_names() {
  std::vector<std::string_view> names;
  for (const job::Check* check : job::all_checks()) names.push_back(check->name());
  return names;
}

std::set<const job::Check*> checks_in(const std::string& list, std::string_view flag) {
  std::set<const job::Check*> checks;
  for (const auto range : std::views::split(list, ',')) {
    const std::string_view word(range.begin(), range.end());
    const auto named = std::ranges::find(job::all_checks(), word, &job::Check::name);
    if (named == job::all_checks().end()) {
      throw UsageError(fmt::format("{}: {}", flag, unknown_word("check", word, check_names())));
    }
    checks.insert(*named);
  }
  if (checks.empty()) {
    throw UsageError(fmt::format("{} is empty. Name checks, as in resume,preempt.", flag));
  }
  return checks;
}

std::set<const job::Check*> checks_of(const RunFlags& flags, const job::JobSpec& job) {
  const auto& all = job::all_checks();
  auto checks = flags.only ? checks_in(*flags.only, "--only") : std::set(all.begin(), all.end());
  const auto skipped = flags.skip ? checks_in(*flags.skip, "--skip") : decltype(checks)();
  for (const job::Check* check : all) {
    if (check->is_implied_by(job) && skipped.contains(check)) {
      throw UsageError(
          fmt::format("--skip leaves out {}, which other options ask for", check->name()));
    }
    if (check->lacks_option(job) && flags.only && checks.contains(check)) {
      throw UsageError(fmt::format("--only {} needs {}", check->name(), check->needed_option()));
    }
    if (check->is_implied_by(job)) checks.insert(check);
    if (skipped.contains(check) || check->lacks_option(job)) checks.erase(check);
  }
  if (checks.empty()) throw UsageError("--skip leaves no check to run");
  return checks;
}

job::JobSearchResult search_with(const RunFlags& flags, const job::Plan& plan,
                                 RunClock::time_point started) {
  props::WorkPlan workers = flags.workers.plan();
  if (!flags.workers.jobs) {
    const auto ranks = static_cast<int>(plan.setup().reference.uninterrupted.ranks.size());
    workers.jobs = plan.setup().job.on_gpu ? 1 : std::min(workers.jobs, kMostRanksAtOnce / ranks);
  }
  if (flags.time) {
    // The imports and the first runs count, but may not use up all of it.
    const std::chrono::milliseconds whole = *flags.time;
    const auto spent = std::chrono::floor<std::chrono::milliseconds>(RunClock::now() - started);
    workers.time_limit = std::max(whole - spent, whole / 2);
  }
  const std::uint64_t planned = plan.planned().size();
  const std::uint64_t wanted = flags.runs.value_or(flags.time ? INT64_MAX : planned);
  return job::search_job(plan, plan.is_endless() ? wanted : std::min(wanted, planned), workers);
}

Result run_job(const RunFlags& flags) {
  if (flags.runs && flags.time) throw UsageError("give --runs or --time, not both");
  const job::JobSpec job = job_of(flags);
  const std::set<const job::Check*> checks = checks_of(flags, job);
  const props::Baseline baseline = flags.baselines.open(job::baseline_format());
  catch_interrupts();
  if (flags.allows_network) job::JobRunner::allow_network();
  if (!flags.starts_every_job) job::JobRunner::allow_short_cuts();
  const auto started = RunClock::now();
  const job::Plan plan({job, job::JobRunner::of(job).reference(),
                        static_cast<std::uint64_t>(flags.seed), flags.model == "power"},
                       checks);
  const job::JobSearchResult found = search_with(flags, plan, started);
  const std::chrono::duration<double> took = RunClock::now() - started;
  const props::Report report = job::report_of(plan, found, took.count(), baseline, flags.out);
  Result result = result_of(report);
  try {
    flags.reports.write(report);
  } catch (const Error& error) {
    // The search may have taken long, and what it found is still worth printing.
    if (result.status == Status::found) stderr_log().warn(error.what());
    withhold_pass(error.what(), result);
  }
  return result;
}

}  // namespace

void add_run_command(Command& derail) {
  Command command = derail.add_command(
      "run",
      "Test your training job: kill it, restart it, and check its gradients, data and saved models",
      {"derail run -- torchrun --nproc-per-node 2 train.py --config tiny.yaml",
       "derail run -- accelerate launch --config_file zero3.yaml train.py",
       "derail run --resume-args '--resume {latest}' -- python train.py",
       "derail run --nproc 4 --nodes 2 --storage nfs --resume-nproc 2 -- python train.py",
       "derail run --only gradients --same-as '--batch 8 --gas 1' -- python train.py --gas 4",
       "derail run --nproc 2 --only schedule --time 5m --html report.html -- python -m my.train"});
  const auto flags = std::make_shared<RunFlags>();
  command.integer("--nproc", flags->ranks, 1, job::kMaxRanks,
                  "Run this many ranks (default: as many as the command starts). A plain script is "
                  "started as torchrun would start it");
  command.text("--resume-nproc", flags->resume_ranks,
               "Also test restarts on other numbers of ranks, such as 1,4");
  command.integer("--nodes", flags->machines, 1, job::kMaxRanks,
                  "Split the ranks among this many machines (default: the launcher's --nnodes)");
  command.choice(
      "--storage", flags->storage, {"shared", "nfs", "local"},
      "Where the machines keep files: on one file system, on NFS, or each on its own disk");
  command.text(
      "--dir", flags->job.directory,
      "Show paths in reports relative to this folder. derail finds the checkpoints without it");
  command.text("--resume-args", flags->resume_arguments,
               "Arguments to add to the command at a restart. {latest} stands for the newest "
               "checkpoint, and {latest:GLOB} for the newest that matches GLOB");
  command.text("--only", flags->only,
               fmt::format("Run only these checks: {}", fmt::join(check_names(), ",")));
  command.text("--skip", flags->skip, "Run all checks but these");
  command.flag(
      "--allow-network", flags->allows_network,
      "Let the job use the network. It is started many times, and may log or upload each time");
  command.text("--same-as", flags->same_as,
               "Arguments that should not change training, such as another split of the batch. "
               "derail compares the updates with and without them");
  command.integer("--same-as-nproc", flags->same_as_ranks, 1, job::kMaxRanks,
                  "Run the --same-as job on this many ranks (default: the same number)");
  command.choice(
      "--model", flags->model, {"kill", "power"},
      "Which crashes to try: only kills, or also power losses, which drop what was not fsynced");
  command.choice("--device", flags->device, {"cpu", "cuda"},
                 "With cpu, a script that is written for GPUs runs on the CPU. With cuda, all "
                 "ranks share one GPU");
  command.integer("--runs", flags->runs, 1, 1'000'000'000,
                  "Make this many runs (default: all that derail plans for the job)");
  command.duration("--time", flags->time,
                   "Search this long (default: until the planned runs are done)");
  command.duration("--job-timeout", flags->job_timeout,
                   "How long one start of the job may take (default 60s)");
  command.integer("--seed", flags->seed, 0, INT64_MAX, "The same seed gives the same runs");
  command.integer("--jobs", flags->workers.jobs, 1, 1024,
                  "Make this many runs at once (default: one per core, up to 256 ranks in all)");
  command.flag(
      "--no-short-cuts", flags->starts_every_job,
      "Run every job in full, even one that would only repeat an earlier one. This is slower");
  command.text("--out", flags->out, "Where to write scenario files, which `derail replay` repeats");
  flags->baselines.declare(command);
  flags->reports.declare(command);
  command.texts(
      "command", flags->job.command,
      "After --, the command that starts your job: python, a launcher such as torchrun, or a "
      "script. It works on a private copy of your files. {} stands for an empty directory");
  command.on_run(
      [flags] { return reporting_errors(flags->reports, "run", [&] { return run_job(*flags); }); });
}

}  // namespace derail::cli
