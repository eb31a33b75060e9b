#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "props/tools/run/job_start.h"
#include "props/tools/run/reference.h"
#include "props/tools/run/resume_point.h"
#include "props/tools/run/workload.h"
#include "sim/job/job.h"
#include "sim/job/memo/short_cut.h"
#include "sim/job/run_files.h"
#include "sim/job/servers.h"
#include "sim/world.h"

namespace derail::props::job {

struct PlayOptions {
  /// How often the job is started.
  int jobs = 1;
  sim::job::Observation observation;
  /// By job. Those past its end are the user's command as it is.
  std::vector<JobForm> forms;
  /// Those of each job after the first, in the place of its form's.
  int restart_ranks = kSameRanks;
  /// The first has this number, and so that job's seeds.
  int first_job = 1;
  /// Whether a restart gets resume arguments without `{latest}` even before a save is known.
  bool always_resumes = false;
  /// Whether the first job that finishes gets its JobLog::saved.
  bool reads_files = false;
  /// A folder for keep_job, or empty.
  std::string kept_in;
};

/// The user's job, ready to be run many times, by this process and by those forked from it.
class JobRunner {
 public:
  /// Starts the servers and makes the first runs. Throws UsageError for a job that cannot be
  /// tested, such as one that always fails.
  explicit JobRunner(const JobSpec& job);

  /// The one of this process for `job`, made on first use.
  static JobRunner& of(const JobSpec& job);
  /// For those that are made from now on. It is no part of a JobSpec, so that no file can grant it.
  static void allow_network();
  /// For those that are made from now on: they keep a memo of what their ranks do.
  static void allow_short_cuts();

  const Reference& reference() const { return reference_; }
  const sim::job::JobFolders& folders() const { return folders_; }
  const sim::job::CodeFolders& code_folders() const { return servers_.at(ranks_).code_folders(); }
  /// In one fresh private copy. Throws Error.
  std::vector<PlayedJob> play(sim::World& world, const PlayOptions& options) const;
  /// One job in the plainest order. Its ranks are the command's, those of --same-as-nproc, one, or
  /// those of --resume-nproc.
  JobLog play_form(const JobForm& form, const sim::job::Observation& observation) const;

  /// Calls `run`, which plays one run in a world of its own, as often as it takes. Meanwhile play
  /// starts no Python for a job whose steps are all in the memo.
  sim::job::ShortCut::Use with_short_cuts(const std::function<void()>& run);
  /// Whether its ranks have been seen to do two things on the same input.
  bool has_varied() const { return memo_ && !memo_->is_job_deterministic(); }

  /// Asked several times a second while a job runs. False ends it with an Error.
  std::function<bool()> keep_going;
  /// For the PlayOptions of the suite's runs.
  std::string kept_in;

 private:
  JobLog make_job(sim::World& world, int ranks, sim::job::RunFiles& files,
                  const sim::job::Launch& launch) const;
  std::vector<PlayedJob> play_plainly(const PlayOptions& options,
                                      std::vector<sim::Fault> faults = {}) const;
  /// What a user would add to the command, with these files there.
  std::vector<std::string> resume_arguments(const sim::job::RunFiles& files, bool always) const;
  std::string with_directory(const std::string& word) const;
  std::vector<std::string> with_directory(std::vector<std::string> words) const;
  TypedCommand typed_command() const;
  /// Starts the servers, and makes the uninterrupted runs. Returns one that is not the reference.
  JobLog begin(const sim::job::JobStart& start);
  /// Returns another uninterrupted run.
  JobLog run_uninterrupted(const sim::job::JobStart& start);
  /// For an uninterrupted job that fails: Reference::plainer_cluster, which may be empty.
  std::string find_plainer_cluster(const sim::job::JobStart& start);
  void require_another_order_to_work() const;
  void learn_restarts(const JobLog& other_uninterrupted);

  /// With its secrets.
  JobSpec job_;
  /// As the command comes to them.
  int ranks_ = 0;
  ResumeArguments resume_arguments_;
  TemporaryDirectory scratch_{"run"};
  TemporaryDirectory temporary_;
  sim::job::JobFolders folders_;
  /// For each number of ranks that a job may have.
  std::map<int, sim::job::Servers> servers_;
  /// Null until the first run has shown which calls are gates, and if there are no short cuts.
  std::unique_ptr<sim::job::Memo> memo_;
  mutable sim::job::SavedFileReader reader_;
  /// Only within with_short_cuts.
  sim::job::ShortCut* short_cut_ = nullptr;
  Reference reference_;
};

/// Why a job ended as it did, with the end of its output and the connections that it was refused.
std::string failure_of(const JobLog& log);

}  // namespace derail::props::job
