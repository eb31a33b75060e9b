#include "props/tools/run/job_runner.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <memory>

#include "model/env/at_exit.h"
#include "model/env/error.h"
#include "model/env/files.h"
#include "model/os/interrupts.h"
#include "model/text/words.h"
#include "props/harness/terminal.h"
#include "props/tools/run/difference.h"
#include "props/tools/run/find_saves.h"
#include "props/tools/run/kept_jobs.h"
#include "props/tools/run/secrets.h"
#include "sim/job/job.h"
#include "sim/job/pattern.h"
#include "sim/process/paths.h"
#include "sim/strategy/strategies.h"

namespace derail::props::job {
namespace {

using sim::job::JobEnd;

constexpr int kOtherOrdersTried = 12;
/// The most that a planned run has.
constexpr int kMostJobsPlanned = 3;
/// A loader's workers make sockets in TMPDIR, and the path of one may be only 107 bytes long.
constexpr std::size_t kLongestTemporaryParent = 44;

bool is_network_allowed = false;
bool are_short_cuts_allowed = false;

std::string temporary_parent() {
  const std::string usual = TemporaryDirectory::usual_parent();
  return usual.size() > kLongestTemporaryParent && ::access("/tmp", W_OK) == 0
             ? sim::canonical_path("/tmp")
             : usual;
}

sim::job::JobFolders folders_of(const JobSpec& job, const std::string& scratch,
                                const std::string& temporary) {
  const auto in_configs = secrets_in_configs(job.command, ".");
  sim::job::JobFolders folders{.scratch = scratch,
                               .temporary = temporary,
                               .working = sim::canonical_path("."),
                               .secrets = secrets_to_hide(in_configs)};
  for (const std::string& folder : {folders.fresh(), folders.shared_temporary()}) {
    if (std::error_code error; !std::filesystem::create_directory(folder, error)) {
      sim::fail_in_scratch("make a folder", error.value());
    }
  }
  if (job.has_braces()) folders.named = folders.fresh();
  if (job.directory.empty()) return folders;
  folders.named = sim::canonical_path(job.directory);
  if (const auto file = sim::look_at(folders.named); file && file->kind != EntryKind::directory) {
    throw UsageError(fmt::format("--dir: {} is no directory", job.directory));
  }
  return folders;
}

void require_short_enough(const JobLog& log) {
  if (log.end != JobEnd::too_long && log.end != JobEnd::endless) return;
  throw UsageError(fmt::format(
      "the job is too long to run many times: {}\nGive it a tiny model, little data, and about 10 "
      "updates with 3 saves among them.{}",
      failure_of(log), log.end == JobEnd::too_long ? " Or raise --job-timeout." : ""));
}

/// A job that goes wrong for want of a server is not to blame, unless it has done without before.
void require_no_harm_by_guard(const JobLog& log, const Reference& reference) {
  const std::set<std::string> none;
  const auto& harmless = reference.works() ? reference.uninterrupted.refused_connections : none;
  if (log.end == JobEnd::finished || log.end == JobEnd::killed || log.disturbed ||
      std::ranges::includes(harmless, log.refused_connections)) {
    return;
  }
  throw UsageError("the job fails, and it has been kept from the network: " + failure_of(log));
}

/// A power loss may have taken some that were written.
std::set<std::string> paths_left(const sim::job::RunFiles& files) {
  std::set<std::string> paths;
  for (const auto& [path, file] : files.history().files()) {
    if (sim::look_at(files.real(file))) paths.insert(path);
  }
  return paths;
}

std::set<std::string> patterns_written(const JobLog& log) {
  std::set<std::string> patterns;
  for (const FileWrite& write : log.writes) {
    for (const WrittenFile& file : write.files) patterns.insert(sim::job::name_pattern(file.path));
  }
  return patterns;
}

}  // namespace

std::string failure_of(const JobLog& log) {
  std::string text = log.problem + '\n' + log.output;
  for (const std::string& refusal : log.refused_connections) {
    text += (text.ends_with('\n') ? "" : "\n") + refusal;
  }
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

JobRunner::JobRunner(const JobSpec& job)
    : keep_going([] { return !interrupted(); }),
      job_(with_secrets(job)),
      resume_arguments_(job_.resume_arguments),
      temporary_("tmp", temporary_parent()),
      folders_(folders_of(job_, scratch_.path(), temporary_.path())) {
  const sim::job::JobStart found = find_start(typed_command(), folders_, true);
  JobLog other;
  try {
    other = begin(found);
  } catch (const UsageError& error) {
    const auto better =
        found.is_guess ? second_guess(typed_command(), folders_, error.what()) : std::nullopt;
    if (!better) throw;
    other = begin(*better);
  }
  if (reference_.works() && reference_.updates() > 0 && !reference_.first_step_not_finite()) {
    learn_restarts(other);
    reference_.files_of_other_run = other.saved;
  }
  show_progress("");
}

TypedCommand JobRunner::typed_command() const {
  return {with_directory(job_.command),
          job_.ranks,
          {with_directory(job_.resume_arguments), with_directory(job_.other_arguments)},
          {job_.on_gpu, is_network_allowed},
          job_.machines};
}

JobLog JobRunner::begin(const sim::job::JobStart& start) {
  servers_.clear();
  memo_.reset();
  remove_tree(scratch_ / "memo");
  folders_.changed.clear();
  reference_ = {.shown = [this](const std::string& path) { return folders_.shown(path); }};
  reference_.shown_whole = [this](const std::string& path) {
    return folders_.in_users_terms(sim::path_within(path, folders_.working).value_or(path));
  };
  // A shell script may set some, and may name other config files than the command does.
  sim::job::Variables named = start.ranks[0].variables;
  named.merge(secrets_in_configs(start.ranks[0].arguments, start.ranks[0].directory));
  named.merge(secrets_in_configs(job_.command, folders_.working));
  folders_.secrets = secrets_to_hide(named);

  TypedCommand command = typed_command();
  ranks_ = static_cast<int>(start.ranks.size());
  if (job_.storage != sim::job::StorageKind::shared && start.machines == 1) {
    throw UsageError("--storage makes a difference only on several machines. Give --nodes.");
  }
  reference_.storage = job_.storage;
  std::set<int> counts = job_.resume_ranks;
  if (job_.other_ranks > 0) counts.insert(job_.other_ranks);
  counts.erase(ranks_);
  const auto serve = [&](const sim::job::JobStart& form) {
    show_progress("doing the job's imports");
    servers_.try_emplace(static_cast<int>(form.ranks.size()), form, job_.other_arguments,
                         command.surroundings, folders_);
  };
  serve(start);
  for (const int count : counts) {
    command.ranks = count;
    serve(start.is_resizable ? resized(start, count, sim::job::machines_for(count, start.machines))
                             : find_start(command, folders_, false));
  }
  if (auto alone = servers_.at(ranks_).for_one_rank()) servers_.try_emplace(1, std::move(*alone));
  reference_.can_run_on_one_rank = servers_.contains(1);
  return run_uninterrupted(start);
}

JobRunner& JobRunner::of(const JobSpec& job) {
  static std::map<JobSpec, std::unique_ptr<JobRunner>> runners;
  std::unique_ptr<JobRunner>& runner = runners[job];
  if (!runner) runner = std::make_unique<JobRunner>(job);
  return *runner;
}

void JobRunner::allow_network() { is_network_allowed = true; }
void JobRunner::allow_short_cuts() { are_short_cuts_allowed = true; }

std::vector<PlayedJob> JobRunner::play(sim::World& world, const PlayOptions& options) const {
  sim::job::RunFiles files(folders_, job_.storage);
  std::optional<sim::job::DiskMirror> disk;
  if (world.faults().plans(sim::Effect::power_loss)) require_one_disk(job_);
  if (world.faults().plans(sim::Effect::power_loss)) disk.emplace(files);
  std::vector<PlayedJob> played;
  // Ancestors point into it.
  played.reserve(2 * static_cast<std::size_t>(options.jobs));
  std::vector<Ancestor> ancestors;
  const auto start_of = [&](const JobLog& log) {
    return find_resume_point(reference_, ancestors, log);
  };
  int jobs = options.jobs;
  bool insists = false;
  bool is_reading_due = options.reads_files;
  for (int number = options.first_job; std::ssize(played) < jobs; ++number) {
    const auto tell = [&](const std::string& text) {
      world.trace().add({world.scheduler().now(), fmt::format("job {}", number),
                         sim::EventKind::milestone, files.in_users_terms(text)});
    };
    const bool restarts = !played.empty();
    JobForm form = played.size() < options.forms.size() ? options.forms[played.size()] : JobForm();
    if (restarts && options.restart_ranks != kSameRanks) form.ranks = options.restart_ranks;
    if (form.ranks == kSameRanks) form.ranks = ranks_;
    // The digests of its weights cannot say where such a job resumes.
    const bool is_unlike_reference = form.ranks != ranks_ || options.observation.form;
    std::vector<std::string> more = form.more_arguments;
    const std::vector<std::string> resuming =
        restarts ? resume_arguments(files, options.always_resumes || insists)
                 : std::vector<std::string>();
    std::ranges::copy(resuming, std::back_inserter(more));
    sim::job::Launch launch{
        .number = number,
        .arguments = with_directory(more),
        .observation = options.observation,
        .time_limit = job_.time_limit,
        .disk = disk ? &*disk : nullptr,
        .counts_by_first_rank = reference_.is_uneven(),
        .loads_first = is_unlike_reference && reference_.updates_thrown_away == 0};
    if (!restarts || !is_unlike_reference) {
      launch.find_save = [&](const FileWrite& write) { return reference_.saves.made_by(write); };
    }
    launch.keep_going = keep_going;
    if (restarts && !reference_.stands_still() && !is_unlike_reference) {
      launch.updates_inherited = [&](const JobLog& log) { return start_of(log).updates; };
    }
    if (restarts) {
      tell(fmt::format("starts{}{}{}",
                       form.ranks == ranks_ ? "" : " on " + counted(form.ranks, "rank"),
                       more.empty() ? "" : " with ", fmt::join(more, " ")));
    }
    const std::set<std::string> found = paths_left(files);
    PlayedJob& job = played.emplace_back(make_job(world, form.ranks, files, launch));
    job.log.files_found = found;
    if (job.log.end == JobEnd::refused) throw UsageError(job.log.problem);
    require_no_harm_by_guard(job.log, reference_);
    if (job.log.end == JobEnd::finished && std::exchange(is_reading_due, false)) {
      job.log.is_read = true;
      job.log.saved = reader_.read(servers_.at(ranks_), files, keep_going);
    }
    if (!options.kept_in.empty()) keep_job(files, number, form.ranks, options.kept_in);
    if (job.log.end == JobEnd::finished && std::ssize(played) < jobs) tell("exits with 0");
    if (!restarts) {
      job.start = {0, std::vector<std::size_t>(form.ranks)};
    } else if (has_begun_to_train(reference_, job.log)) {
      job.start = is_unlike_reference ? ResumePoint() : start_of(job.log);
    }
    // A job may refuse to start afresh over what it has left. Its user then tells it to resume.
    insists = restarts && !insists && resuming.empty() && !job.start && !job.log.disturbed &&
              job.log.end == JobEnd::failed && !resume_arguments(files, true).empty();
    if (insists) {
      job.log.end = JobEnd::killed;
      ++jobs;
    }
    if (job.start && job.start->updates) ancestors.push_back({&job.log, *job.start->updates});
  }
  return played;
}

JobLog JobRunner::make_job(sim::World& world, int ranks, sim::job::RunFiles& files,
                           const sim::job::Launch& launch) const {
  const sim::job::Servers& servers = servers_.at(ranks);
  if (short_cut_ != nullptr) return short_cut_->run_job(world, servers, files, launch);
  return memo_ ? run_job_and_learn(*memo_, world, servers, files, launch)
               : run_job(world, servers, files, launch);
}

sim::job::ShortCut::Use JobRunner::with_short_cuts(const std::function<void()>& run) {
  if (!memo_) {
    run();
    return {};
  }
  sim::job::ShortCut short_cut(*memo_);
  short_cut_ = &short_cut;
  const AtExit at_exit([&] { short_cut_ = nullptr; });
  return short_cut.repeat_until_done(run);
}

JobLog JobRunner::play_form(const JobForm& form, const sim::job::Observation& observation) const {
  return std::move(play_plainly({.observation = observation, .forms = {form}})[0].log);
}

std::vector<std::string> JobRunner::resume_arguments(const sim::job::RunFiles& files,
                                                     bool always) const {
  std::vector<WrittenFile> there;
  for (const std::string& path : paths_left(files))
    there.push_back(files.history().files().at(path));
  const Saves& saves = reference_.saves;
  const std::string latest = saves.latest_of(there, resume_arguments_.glob());
  std::vector<std::string> words = resume_arguments_.with(latest);
  const auto names_absent_file = [&](const std::string& word) {
    const std::string given = with_directory(word.substr(word.find('=') + 1));
    const std::string path = given.starts_with('/') ? given : join_path(folders_.working, given);
    return folders_.changed.contains(sim::job::name_pattern(files.view().find(path, false).path)) &&
           !files.view().find(path, true).file;
  };
  // A user would not resume from nothing.
  const bool has_checkpoint =
      resume_arguments_.has_latest()
          ? !latest.empty()
          : (always || saves.are_among(there)) && std::ranges::none_of(words, names_absent_file);
  if (!has_checkpoint) words.clear();
  return words;
}

std::string JobRunner::with_directory(const std::string& word) const {
  return replaced(word, "{}", folders_.named.empty() ? folders_.fresh() : folders_.named);
}

std::vector<std::string> JobRunner::with_directory(std::vector<std::string> words) const {
  for (std::string& word : words) word = with_directory(word);
  return words;
}

std::vector<PlayedJob> JobRunner::play_plainly(const PlayOptions& options,
                                               std::vector<sim::Fault> faults) const {
  sim::World world(sim::replay_strategy({}), sim::Profile::posix, std::move(faults));
  return play(world, options);
}

JobLog JobRunner::run_uninterrupted(const sim::job::JobStart& start) {
  show_progress("running the job uninterrupted");
  // It cannot be the reference: it shows what else to import, and which files the job changes.
  JobLog other = reference_.uninterrupted = play_plainly({.reads_files = true})[0].log;
  require_short_enough(other);
  folders_.changed = other.changed;
  if (are_short_cuts_allowed) memo_ = std::make_unique<sim::job::Memo>(scratch_ / "memo");
  const JobLog& uninterrupted = reference_.uninterrupted;
  const auto play_reference = [&] {
    show_progress("running the job once more, without faults");
    sim::World world(sim::replay_strategy({}));
    reference_.uninterrupted = play(world, {.reads_files = true})[0].log;
    reference_.has_choices = world.choices().recording().questions != 0;
    require_short_enough(uninterrupted);
  };
  play_reference();
  if (uninterrupted.end != other.end) {
    // The first had fewer gates, and so another order. A third tells that from chance.
    other = uninterrupted;
    folders_.changed.insert(other.changed.begin(), other.changed.end());
    play_reference();
  }
  if (uninterrupted.end != other.end) {
    reference_.unrepeated_failure = failure_of(reference_.works() ? other : uninterrupted);
    if (!reference_.works()) reference_.uninterrupted = other;
    other = uninterrupted;
  }
  if (uninterrupted.end == JobEnd::failed) {
    reference_.plainer_cluster = find_plainer_cluster(start);
    if (reference_.plainer_cluster.empty()) require_another_order_to_work();
  }
  if (!reference_.works() || reference_.first_step_not_finite()) return other;
  if (reference_.stands_still()) {
    reference_.incomparable = "the job's updates stop changing its weights";
    return other;
  }
  const std::vector<std::size_t> from_the_start(ranks_);
  if (!find_difference(uninterrupted, from_the_start, other)) return other;
  // An import in mid-run may have drawn random numbers.
  other = play_plainly({.reads_files = true})[0].log;
  if (const auto found = find_difference(uninterrupted, from_the_start, other)) {
    reference_.incomparable = "a second uninterrupted run differs: " +
                              found->text.substr(0, found->text.find_first_of(";\n"));
  }
  return other;
}

std::string JobRunner::find_plainer_cluster(const sim::job::JobStart& start) {
  const auto works_on = [&](const sim::job::Servers& servers) {
    sim::World world(sim::replay_strategy({}));
    sim::job::RunFiles files(folders_);
    return run_job(world, servers, files, {.time_limit = job_.time_limit, .keep_going = keep_going})
               .end == JobEnd::finished;
  };
  if (start.machines == 1) return {};
  show_progress("the job fails; trying a simpler cluster");
  if (job_.storage != sim::job::StorageKind::shared && works_on(servers_.at(ranks_))) {
    return "with shared storage";
  }
  return works_on({resized(start, ranks_, 1), job_.other_arguments, typed_command().surroundings,
                   folders_})
             ? "on one machine"
             : "";
}

void JobRunner::require_another_order_to_work() const {
  for (int seed = 1; reference_.has_choices && seed <= kOtherOrdersTried; ++seed) {
    show_progress(fmt::format("the job fails; trying order {} of {}", seed, kOtherOrdersTried));
    sim::World world(seed % 2 == 0 ? sim::random_strategy(seed) : sim::pct_strategy(seed));
    if (play(world, {})[0].log.end == JobEnd::finished) return;
  }
  throw UsageError(std::string(kFailsWithoutFault) + failure_of(reference_.uninterrupted));
}

void JobRunner::learn_restarts(const JobLog& other_uninterrupted) {
  show_progress("finding out what a restart reads");
  const std::size_t rank = reference_.first_training_rank();
  for (int job = 2; job <= kMostJobsPlanned && has_possible_save(reference_); ++job) {
    const sim::Fault stop{.effect = sim::Effect::kill_all,
                          .task = fmt::format("rank {}", rank),
                          .during = fmt::format("job {} update 1", job)};
    const JobLog fresh = play_plainly({.first_job = job}, {stop})[0].log;
    if (fresh.ranks[rank].steps.empty()) break;
    const std::string& weights = fresh.ranks[rank].steps[0].before;
    reference_.fresh_weights.insert(weights);
    // A job that seeds its model has the same at each start.
    if (weights == reference_.uninterrupted.ranks[rank].steps[0].before) break;
  }
  find_saves(reference_, patterns_written(other_uninterrupted), resume_arguments_,
             [&](std::int64_t after_update) {
               return play_plainly({.jobs = 2, .always_resumes = true},
                                   {stop_after_save(1, after_update)});
             });
  const auto crosses = [](const auto& point) { return point.effects.has(sim::Effect::exdev); };
  if (!reference_.no_restarts && std::ranges::any_of(reference_.uninterrupted.points, crosses)) {
    reference_.copying_points = play_plainly({}, {other_file_system(-1)})[0].log.points;
  }
}

}  // namespace derail::props::job
