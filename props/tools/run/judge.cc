#include "props/tools/run/judge.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "model/env/error.h"
#include "props/tools/run/resume_advice.h"
#include "sim/job/pattern.h"
#include "sim/process/paths.h"

namespace derail::props::job {
namespace {

using sim::job::Site;

constexpr std::size_t kCallsBeforeFailure = 5;
constexpr std::size_t kCallsAfterFailure = 2;
/// A job that takes this many times as long as the uninterrupted one is in a loop, and not just
/// slow.
constexpr double kSlowest = 10;

constexpr const char* kTimeoutAdvice =
    "Give init_process_group a timeout that is longer than any work that one rank does alone, such "
    "as an evaluation or a save. If a rank never comes, have all ranks make the same calls.";

/// The last file calls before the first rank failed, and the next ones of the others.
std::string calls_around_failure(const JobLog& log, std::span<const sim::Event> events) {
  const auto failure = events.begin() + log.failure_event.value_or(events.size());
  const auto calls_in = [](auto range, std::size_t most) {
    std::vector<std::string> lines;
    for (const sim::Event& event : range) {
      if (event.kind != sim::EventKind::call || lines.size() == most) continue;
      const std::string line = fmt::format("\n    {}   {}", event.lane, event.text);
      if (lines.empty() || lines.back() != line) lines.push_back(line);
    }
    return lines;
  };
  std::string text = "the last calls on files were";
  const auto before =
      calls_in(std::span(events.begin(), failure) | std::views::reverse, kCallsBeforeFailure);
  for (const std::string& line : before | std::views::reverse) text += line;
  const auto after = calls_in(std::span(failure, events.end()), kCallsAfterFailure);
  if (!after.empty()) text += "\nand only then came";
  for (const std::string& line : after) text += line;
  return text;
}

class Judge {
 public:
  Judge(const Reference& reference, std::span<const sim::Event> events)
      : reference_(reference), events_(events) {}

  void add(const PlayedJob& job) {
    ++number_;
    before_ = std::exchange(current_, &job.log);
    if (judge_weights(job.log)) return;
    if (number_ > 1 && job.start) judge_start(*job.start);
    if (number_ > 1 && !job.start && job.log.end == sim::job::JobEnd::finished) judge_idle_job();
    judge_course(job);
    judge_end(job.log);
    remember(job);
  }
  std::vector<Difference> findings() && { return std::move(findings_); }

 private:
  struct Save {
    std::int64_t update = 0;
    /// Its name, or the error that struck it.
    std::string text;
    Site site;
    std::string path;
    /// Whether a FileWrite that the job has finished has removed it.
    bool is_removed = false;
    bool is_in_background = false;
  };

  void find(const Cause& cause, std::string text, std::optional<Site> site = std::nullopt,
            std::string advice = "") {
    findings_.push_back({&cause, std::move(text), {}, std::move(site), number_, std::move(advice)});
  }

  std::string advice_on_lost(const Save& save) const {
    const auto is_in_save = [&](const std::string& path) { return sim::lies_in(path, save.path); };
    if (std::ranges::any_of(current_->files_read, is_in_save)) {
      return "The restart reads that save, but its weights do not reach the optimizer. Load with "
             "strict=True, to see whether the keys match, and load any master weights too.";
    }
    if (current_->files_found.contains(save.path)) {
      return "That save is still there, but the restart does not take it. Choose the newest by its "
             "step, as a number.";
    }
    return save.is_removed
               ? "The job's rotation deletes its newest save. Number checkpoints by the "
                 "global step, and sort them as numbers."
               : "";
  }

  static std::string advice_on_ignored(const Save& save) {
    return save.is_in_background ? "Call result() on the background save's future, before the next "
                                   "save and before the job ends."
                                 : "";
  }

  /// Returns whether nothing else can be judged.
  bool judge_weights(const JobLog& log) {
    const sim::job::OptimizerStep* step = reference_.first_step_not_finite();
    if (step == nullptr) return false;
    if (number_ > 1 || log.ranks[reference_.first_training_rank()].updates() < step->update)
      return true;
    find(kNotFinite,
         fmt::format("with no fault at all, update {} leaves weights that are NaN or infinite   {}",
                     step->update, step->place.line),
         Site{step->place.function});
    return true;
  }
  bool compares() const { return reference_.works() && reference_.incomparable.empty(); }

  void judge_start(const ResumePoint& start) {
    if (reference_.stands_still()) return;
    if (!start.updates) {
      if (!compares()) return;
      return find(kWeightsDiffer, fmt::format("job {} reads a checkpoint, but its weights then "
                                              "match no single update of an earlier job",
                                              number_));
    }
    const std::string resumes =
        *start.updates == 0
            ? fmt::format("job {} trains from the beginning", number_)
            : fmt::format("job {} resumes from after update {}", number_, *start.updates);
    if (failed_save_ && *start.updates < failed_save_->update) {
      find(kErrorIgnored, fmt::format("{}, and {}", ignored_error(), resumes), failed_save_->site,
           advice_on_ignored(*failed_save_));
    } else if (last_save_ && *start.updates < last_save_->update) {
      find(kProgressLost,
           fmt::format("{}, though {} had been saved after update {}", resumes, last_save_->text,
                       last_save_->update),
           last_save_->site, advice_on_lost(*last_save_));
    }
    // What is lost is lost once.
    if (last_save_ && *start.updates < last_save_->update) last_save_.reset();
    failed_save_.reset();
  }

  std::string ignored_error() const {
    return fmt::format("the save after update {} met an error ({}), the job went on",
                       failed_save_->update, failed_save_->text);
  }

  void judge_idle_job() {
    if (!compares() || furthest_ >= reference_.updates()) return;
    find(kLengthDiffers,
         fmt::format("job {} exits with 0 and makes no update, though only {} of {} were made",
                     number_, furthest_, reference_.updates()));
  }

  void judge_course(const PlayedJob& job) {
    if (!compares() || !job.start || job.start->steps.empty()) return;
    // A job may well train otherwise once it has met an error or a signal.
    if (job.log.disturbed) return;
    std::optional<Difference> found =
        find_difference(reference_.uninterrupted, job.start->steps, job.log);
    has_resumed_rightly_ |= !found && number_ > 1 && job.start->updates > 0;
    if (!found) return;
    if (number_ == 1) {
      found->cause = &kResultDiffers;
      found->advice.clear();
      found->text = "with the ranks in another order, " + found->text;
    }
    if (found->cause == &kDataDiffers && has_resumed_rightly_) {
      found->advice =
          "The first resume is correct, so it is a resumed job that saves a wrong position. Count "
          "it from the start of the epoch, and not from the restart. If a library's loader or "
          "stream keeps it, try a newer release of that.";
    }
    found->job = number_;
    findings_.push_back(std::move(*found));
  }

  std::string when_it_fails() const {
    return reference_.plainer_cluster.empty()
               ? "in this order of its ranks, and works in another"
               : fmt::format("on {}, and works {}", reference_.cluster(),
                             reference_.plainer_cluster);
  }

  void judge_end(const JobLog& log) {
    using enum sim::job::JobEnd;
    // A job that stops on a fault is no finding. One that is asked to stop, and cannot, is.
    if (log.disturbed && !(log.got_sigterm && (log.end == hung || log.end == mismatched))) return;
    if (log.end == too_long &&
        log.real_seconds < kSlowest * reference_.uninterrupted.real_seconds) {
      throw UsageError(fmt::format("a job ran out of time: {}\nShorten it, or raise --job-timeout.",
                                   log.problem));
    }
    if (log.end == edited) find(kUsedBeforeWait, log.problem, log.problem_site);
    if (log.end == finished || log.end == killed || log.end == edited) return;
    const char* on_signal = log.got_sigterm
                                ? "In a SIGTERM handler, only set a flag. All-reduce that flag at "
                                  "one place in the loop, so that all ranks save and stop together."
                                : "";
    if (log.end == hung || log.end == too_long || log.end == endless) {
      find(kHang, log.problem, log.problem_site,
           log.has_timed_out && !log.got_sigterm ? kTimeoutAdvice : on_signal);
    }
    if (log.end == mismatched) find(kCollectiveMismatch, log.problem, log.problem_site, on_signal);
    if (log.end != failed) return;
    if (number_ == 1) {
      find(kJobFails,
           with_traceback(fmt::format("the job fails {}; {}", when_it_fails(),
                                      calls_around_failure(log, events_)),
                          log),
           log.problem_site,
           log.problem.find("FileExistsError") == std::string::npos
               ? ""
               : "Use makedirs(exist_ok=True) in place of an exists() check and a mkdir.");
    } else if (failed_save_) {
      find(
          kErrorIgnored,
          with_traceback(fmt::format("{}, and job {} cannot start", ignored_error(), number_), log),
          failed_save_->site, advice_on_ignored(*failed_save_));
    } else if (!training_done_) {
      // A job may refuse on purpose to run again once it has finished.
      find(kRestartFails,
           with_traceback(
               fmt::format("job {} fails on the files that the previous job left", number_), log),
           log.problem_site, advice_on_restart(reference_, *before_, events_));
    }
  }

  void remember(const PlayedJob& job) {
    training_done_ |= job.log.end == sim::job::JobEnd::finished && !job.log.disturbed;
    if (!job.start) return;
    if (!job.start->updates) {
      // Nobody can say how far such a job has come, or what it has saved.
      furthest_ = reference_.updates();
      last_save_.reset();
      return;
    }
    const std::int64_t inherited = *job.start->updates;
    for (const auto& rank : job.log.ranks) {
      furthest_ = std::max(furthest_, inherited + rank.updates());
      if (reference_.is_uneven()) break;
    }
    for (const FileWrite& write : job.log.writes) {
      // Past the end the rate is often 0, and then the weights do not show a further update.
      const std::int64_t update = std::min(inherited + write.after_update, reference_.updates());
      const std::optional<WrittenFile> save = reference_.saves.made_by(write);
      if (write.error && std::ranges::count(reference_.save_updates, update) > 0) {
        // A job need not ask how a background save went until it ends.
        const bool went_on =
            !write.error->in_background || job.log.end == sim::job::JobEnd::finished;
        if (went_on) {
          failed_save_ = {.update = update,
                          .text = write.error->text,
                          .site = write.error->site,
                          .is_in_background = write.error->in_background};
        }
      } else if (!write.error && save) {
        const std::string name = reference_.shown(save->path);
        last_save_ = {
            update, name, {save->place.function, sim::job::name_pattern(name)}, save->path};
        failed_save_.reset();
      }
      if (last_save_ &&
          std::ranges::count(write.removed, last_save_->path, &WrittenFile::path) > 0) {
        last_save_->is_removed = true;
      }
    }
    // Once it has made its last update, a job may clear its checkpoints away.
    if (reference_.clears_saves_away && furthest_ >= reference_.updates()) last_save_.reset();
  }

  const Reference& reference_;
  std::span<const sim::Event> events_;
  std::vector<Difference> findings_;
  int number_ = 0;
  const JobLog* current_ = nullptr;
  const JobLog* before_ = nullptr;
  bool has_resumed_rightly_ = false;
  std::optional<Save> last_save_;
  /// One that the job went on from, with no good save since.
  std::optional<Save> failed_save_;
  std::int64_t furthest_ = 0;
  bool training_done_ = false;
};

}  // namespace

std::string with_traceback(std::string text, const JobLog& log) {
  if (!log.traceback.empty()) text += "\nthe traceback, with the innermost call last:";
  for (const std::string& line : log.traceback) text += "\n    " + line;
  return text;
}

std::vector<Difference> compare_with_uninterrupted(const Reference& reference,
                                                   std::span<const PlayedJob> jobs,
                                                   std::span<const sim::Event> events) {
  Judge judge(reference, events);
  for (const PlayedJob& job : jobs) judge.add(job);
  return std::move(judge).findings();
}

}  // namespace derail::props::job
