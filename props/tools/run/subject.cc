#include "props/tools/run/subject.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <memory>
#include <ranges>

#include "model/env/error.h"
#include "model/os/interrupts.h"
#include "model/text/words.h"
#include "props/harness/terminal.h"
#include "props/tools/run/command_line.h"
#include "props/tools/run/difference.h"
#include "sim/job/job.h"
#include "sim/job/pattern.h"
#include "sim/strategy/strategies.h"

namespace derail::props::job {
namespace {

using sim::job::JobEnd;
using sim::job::name_pattern;

constexpr int kOtherOrdersTried = 12;
constexpr std::size_t kKindsOfFileTried = 3;

std::string absolute_directory(const std::string& given) {
  if (given.empty()) return {};
  std::string path = std::filesystem::weakly_canonical(std::filesystem::absolute(given));
  while (path.ends_with('/')) path.pop_back();
  if (path.empty() || (TemporaryDirectory::usual_parent() + "/").starts_with(path + "/")) {
    throw UsageError(
        fmt::format("--dir: {} holds the temporary directory, where derail works. "
                    "Name the job's own directory, or set TMPDIR.",
                    given));
  }
  if (std::filesystem::exists(path) && !std::filesystem::is_directory(path)) {
    throw UsageError(fmt::format("--dir: {} is no directory", given));
  }
  return path;
}

/// Servers choose what to import by the arguments too, so they are given those of both forms.
sim::job::PythonCommand server_command(sim::job::PythonCommand command, const JobSpec& job,
                                       int ranks) {
  show_progress("doing the job's imports");
  std::ranges::copy(job.other_arguments, std::back_inserter(command.arguments));
  command.ranks = ranks;
  return command;
}

/// For each kind of file, largest first, the first Writing that has one. One made during training
/// is preferred, since a restart from it has something left to do.
std::vector<std::pair<std::string, std::int64_t>> likely_saves(const Reference& reference) {
  struct Kind {
    bool during_training = false;
    std::uint64_t size = 0;
    std::int64_t after_update = 0;
  };
  std::map<std::string, Kind> kinds;
  for (const sim::job::Writing& writing : reference.unbroken.writings) {
    if (writing.after_update == 0 || writing.files.empty()) continue;
    const auto& [path, size] =
        *std::ranges::max_element(writing.files, {}, [](const auto& file) { return file.second; });
    kinds.try_emplace(name_pattern(path),
                      Kind{writing.after_update < reference.updates(), size, writing.after_update});
  }
  std::vector<std::pair<std::string, std::int64_t>> saves;
  saves.reserve(kinds.size());
  for (const auto& [pattern, kind] : kinds) saves.emplace_back(pattern, kind.after_update);
  std::ranges::stable_sort(saves, std::greater(), [&](const auto& save) {
    return std::pair(kinds.at(save.first).during_training, kinds.at(save.first).size);
  });
  saves.resize(std::min(saves.size(), kKindsOfFileTried));
  return saves;
}

}  // namespace

Subject::Subject(JobSpec job)
    : keep_going([] { return !interrupted(); }),
      job_(std::move(job)),
      command_(python_command(job_)),
      fixed_directory_(absolute_directory(job_.directory)),
      servers_(server_command(command_, job_, job_.ranks)) {
  if (job_.other_ranks != 0 && job_.other_ranks != job_.ranks) {
    other_servers_.emplace(server_command(command_, job_, job_.other_ranks));
  }
  run_unbroken();
  if (reference_.works()) find_saves();
  show_progress("");
}

Subject& Subject::of(const JobSpec& job) {
  static std::map<JobSpec, std::unique_ptr<Subject>> subjects;
  std::unique_ptr<Subject>& subject = subjects[job];
  if (!subject) subject = std::make_unique<Subject>(job);
  return *subject;
}

std::vector<PlayedJob> Subject::play(sim::World& world, int jobs, bool poison,
                                     bool gradients) const {
  const sim::job::JobDirectory directory(servers_.scratch(), fixed_directory_);
  const std::string& known_as = fixed_directory_.empty() ? directory.path() : fixed_directory_;
  std::optional<sim::job::DiskMirror> disk;
  if (world.faults().plans(sim::Effect::power_loss)) disk.emplace(directory);
  std::vector<PlayedJob> played;
  // Ancestors point into it.
  played.reserve(jobs);
  std::vector<Ancestor> ancestors;
  for (int number = 1; number <= jobs; ++number) {
    const auto start_of = [&](const JobLog& log) {
      return find_resume_point(reference_.unbroken, ancestors, log);
    };
    sim::job::Launch launch{number,
                            arguments_for(known_as, directory.path(), played),
                            poison,
                            job_.time_limit,
                            disk ? &*disk : nullptr,
                            gradients};
    launch.name_save = [&](const auto& writing) { return reference_.name_save(writing); };
    launch.keep_going = keep_going;
    if (number > 1) {
      if (!reference_.stands_still()) {
        launch.updates_inherited = [&](const JobLog& log) { return start_of(log).updates; };
      }
      std::string text = "starts";
      for (const std::string& word :
           launch.arguments | std::views::drop(command_.arguments.size())) {
        text += (text == "starts" ? " with " : " ") + directory.in_users_terms(word);
      }
      world.trace().add({world.scheduler().now(), fmt::format("job {}", number),
                         sim::EventKind::milestone, text});
    }
    PlayedJob& job = played.emplace_back(run_job(world, servers_, directory, launch));
    if (job.log.end == JobEnd::refused) throw UsageError(job.log.problem);
    if (job.log.end == JobEnd::finished && number < jobs) {
      world.trace().add({world.scheduler().now(), fmt::format("job {}", number),
                         sim::EventKind::milestone, "exits with 0"});
    }
    const auto has_stepped = [](const auto& rank) { return !rank.steps.empty(); };
    if (number == 1) {
      job.start = {0, std::vector<std::size_t>(job_.ranks)};
    } else if (std::ranges::any_of(job.log.ranks, has_stepped)) {
      job.start = start_of(job.log);
    }
    if (job.start && job.start->updates) ancestors.push_back({&job.log, *job.start->updates});
  }
  return played;
}

JobLog Subject::play_other_form() const {
  const sim::job::Servers& servers = other_servers_ ? *other_servers_ : servers_;
  const sim::job::JobDirectory directory(servers.scratch(), fixed_directory_);
  const std::string& known_as = fixed_directory_.empty() ? directory.path() : fixed_directory_;
  sim::job::Launch launch{.arguments = arguments_for(known_as, directory.path(), {}),
                          .time_limit = job_.time_limit,
                          .gradients = true,
                          .keep_going = keep_going};
  for (const std::string& word : job_.other_arguments) {
    launch.arguments.push_back(replaced(word, "{}", known_as));
  }
  sim::World world(sim::replay_strategy({}));
  JobLog log = run_job(world, servers, directory, launch);
  if (log.end != JobEnd::finished) {
    throw UsageError(fmt::format("the job's other form, of --same-as, does not finish: {}\n{}",
                                 log.problem, log.output));
  }
  return log;
}

std::vector<std::string> Subject::arguments_for(const std::string& directory,
                                                const std::string& real_path,
                                                const std::vector<PlayedJob>& earlier) const {
  // A user would name neither a log nor a temporary file, and would not resume from nothing.
  const std::string wanted = reference_.save_pattern.substr(0, reference_.save_pattern.find('/'));
  std::string latest;
  for (const PlayedJob& job : earlier) {
    for (const std::string& name : job.log.entries_made) {
      std::error_code ignored;
      if (name_pattern(name) == wanted &&
          std::filesystem::exists(fmt::format("{}/{}", real_path, name), ignored)) {
        latest = fmt::format("{}/{}", directory, name);
      }
    }
  }
  std::vector<std::string> arguments = command_.arguments;
  if (!latest.empty()) {
    for (const std::string& word : job_.resume_arguments) {
      arguments.push_back(replaced(word, "{latest}", latest));
    }
  }
  for (std::string& word : arguments) word = replaced(word, "{}", directory);
  return arguments;
}

std::vector<PlayedJob> Subject::play_plainly(int jobs, std::vector<sim::Fault> faults) const {
  sim::World world(sim::replay_strategy({}), sim::Profile::posix, std::move(faults));
  return play(world, jobs);
}

void Subject::run_unbroken() {
  show_progress("running the job unbroken");
  // It cannot be the reference: the servers learn from it what else to import.
  JobLog other = play_plainly(1, {})[0].log;
  if (other.end == JobEnd::too_long) {
    throw UsageError(fmt::format(
        "the job is too long to run many times: {}\nGive it a tiny model, little data, and about "
        "10 updates with 3 saves among them. Or raise --job-timeout.",
        other.problem));
  }
  show_progress("running the job unbroken, a second time");
  sim::World world(sim::replay_strategy({}));
  const JobLog& unbroken = reference_.unbroken = play(world, 1)[0].log;
  reference_.has_choices = world.choices().recording().questions != 0;
  if (unbroken.end != other.end) {
    const JobLog& worse = reference_.works() ? other : unbroken;
    throw UsageError(fmt::format(
        "two unbroken runs of the job end differently. If it leaves files with a fixed path, name "
        "their directory with --dir. In the {}: {}\n{}",
        reference_.works() ? "first" : "second", worse.problem, worse.output));
  }
  if (unbroken.end == JobEnd::failed) require_another_order_to_work();
  if (reference_.works() && reference_.stands_still()) {
    reference_.incomparable = "the job's updates stop changing its weights, which may be NaN";
    return;
  }
  const std::vector<std::size_t> from_the_start(job_.ranks);
  if (!reference_.works() || !find_difference(unbroken, from_the_start, other)) return;
  // An import in mid-run may have drawn random numbers.
  other = play_plainly(1, {})[0].log;
  if (const auto found = find_difference(unbroken, from_the_start, other)) {
    reference_.incomparable =
        "a second unbroken run differs: " + found->text.substr(0, found->text.find_first_of(";\n"));
  }
}

void Subject::require_another_order_to_work() const {
  for (int seed = 1; reference_.has_choices && seed <= kOtherOrdersTried; ++seed) {
    show_progress(fmt::format("the job fails; trying order {} of {}", seed, kOtherOrdersTried));
    sim::World world(seed % 2 == 0 ? sim::random_strategy(seed) : sim::pct_strategy(seed));
    if (play(world, 1)[0].log.end == JobEnd::finished) return;
  }
  throw UsageError(fmt::format("the job fails by itself: {}\n{}", reference_.unbroken.problem,
                               reference_.unbroken.output));
}

void Subject::find_saves() {
  const auto candidates = likely_saves(reference_);
  reference_.cannot_resume =
      reference_.updates() == 0 ? "the job makes no update that derail can see; it sees the steps "
                                  "of a torch.optim.Optimizer that follow a backward"
      : !job_.names_directory() ? "derail does not know where the job saves; put {} in its "
                                  "arguments, or give --dir"
      : candidates.empty()      ? "the job saves nothing in its directory after its first update"
                           : "the job never resumes: a restart reads nothing that it has saved. "
                             "If it needs an option for that, give --resume-args";
  for (const auto& [pattern, after_update] : candidates) {
    show_progress("finding out what a restart reads");
    reference_.save_pattern = pattern;
    const std::vector<PlayedJob> played = play_plainly(2, {stop_after_save(1, after_update)});
    const JobLog& restart = played[1].log;
    // It may have read only its log.
    const bool from_nothing =
        !reference_.stands_still() && played[1].start && played[1].start->updates == 0;
    const bool reads_largest = std::ranges::any_of(
        restart.files_read, [&](const auto& file) { return name_pattern(file.first) == pattern; });
    if (restart.files_read.empty() || (from_nothing && !reads_largest)) continue;
    reference_.save_pattern =
        name_pattern(std::ranges::max_element(restart.files_read, {}, [](const auto& file) {
                       return file.second;
                     })->first);
    reference_.recovery_points = restart.points;
    reference_.cannot_resume.clear();
    break;
  }
  if (!reference_.cannot_resume.empty()) return;
  for (const sim::job::Writing& writing : reference_.unbroken.writings) {
    if (!reference_.name_save(writing).empty()) reference_.saves.push_back(writing.after_update);
  }
  const auto crosses = [](const auto& point) { return point.effects.has(sim::Effect::exdev); };
  if (std::ranges::any_of(reference_.unbroken.points, crosses)) {
    reference_.copying_points = play_plainly(1, {other_file_system(-1)})[0].log.points;
  }
}

}  // namespace derail::props::job
