#pragma once

#include <functional>
#include <string>
#include <vector>

#include "props/tools/run/reference.h"
#include "props/tools/run/resume_point.h"
#include "props/tools/run/workload.h"
#include "sim/job/servers.h"
#include "sim/world.h"

namespace derail::props::job {

struct PlayedJob {
  JobLog log;
  /// Nothing for a restart that made no step.
  std::optional<ResumePoint> start;
};

/// The user's job, ready to be run many times, by this process and by those forked from it.
class Subject {
 public:
  /// Starts the servers and makes the first runs. Throws UsageError for a job that cannot be
  /// tested, such as one that always fails.
  explicit Subject(JobSpec job);

  /// The one of this process for `job`, made on first use.
  static Subject& of(const JobSpec& job);

  const Reference& reference() const { return reference_; }
  /// Starts the job `jobs` times in one fresh directory. Throws Error.
  std::vector<PlayedJob> play(sim::World& world, int jobs, bool poison = false,
                              bool gradients = false) const;
  /// The second form, once, with its gradients. Throws UsageError unless it finishes.
  JobLog play_other_form() const;

  /// Asked several times a second while a job runs. False ends it with an Error.
  std::function<bool()> keep_going;

 private:
  std::vector<PlayedJob> play_plainly(int jobs, std::vector<sim::Fault> faults) const;
  std::vector<std::string> arguments_for(const std::string& directory, const std::string& real_path,
                                         const std::vector<PlayedJob>& earlier) const;
  void run_unbroken();
  void require_another_order_to_work() const;
  void find_saves();

  JobSpec job_;
  sim::job::PythonCommand command_;
  /// Absolute, or empty.
  std::string fixed_directory_;
  sim::job::Servers servers_;
  /// Only for a second form with another number of ranks.
  std::optional<sim::job::Servers> other_servers_;
  Reference reference_;
};

}  // namespace derail::props::job
