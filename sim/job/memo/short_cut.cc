#include "sim/job/memo/short_cut.h"

#include <algorithm>

#include "sim/job/memo/memoized_ranks.h"
#include "sim/job/memo/step_recorder.h"

namespace derail::sim::job {
namespace {

/// A memo knows one file system, with no model of its disk or caches, and has no room for gradients
/// or samples.
bool can_be_memoized(const Memo& memo, const Servers& servers, const RunFiles& files,
                     const Launch& launch) {
  return memo.is_job_deterministic() && files.storage() == StorageKind::shared &&
         launch.disk == nullptr && !launch.observation.gradients && !launch.observation.samples &&
         !servers.allows_network();
}

}  // namespace

ShortCut::Use ShortCut::repeat_until_done(const std::function<void()>& run) {
  while (true) {
    try {
      memoized_jobs_.clear();
      run();
      const auto was_not_started = [&](int job) { return !real_jobs_.contains(job); };
      return {static_cast<int>(std::ranges::count_if(memoized_jobs_, was_not_started)),
              memoized_jobs_.empty()};
    } catch (const NotInMemo& miss) {
      // One that has been made before must not be missed again, or this might never end.
      is_past_return_ = miss.job <= missed_job_;
      missed_job_ = miss.job;
    }
  }
}

JobLog ShortCut::run_job(World& world, const Servers& servers, RunFiles& files,
                         const Launch& launch) {
  memo_.refresh();
  const bool was_missed = launch.number == missed_job_;
  if (!is_past_return_ && !was_missed && can_be_memoized(memo_, servers, files, launch)) {
    memoized_jobs_.insert(launch.number);
    return job::run_job(world, servers, files, launch, [&](Ranks::Clock clock) {
      return start_memoized_ranks(memo_, servers, files, launch, std::move(clock));
    });
  }
  real_jobs_.insert(launch.number);
  bool is_known = false;
  JobLog log = run_job_and_learn(memo_, world, servers, files, launch, &is_known);
  is_past_return_ |= !is_known;
  return log;
}

JobLog run_job_and_learn(Memo& memo, World& world, const Servers& servers, RunFiles& files,
                         const Launch& launch, bool* is_known) {
  if (!can_be_memoized(memo, servers, files, launch)) return run_job(world, servers, files, launch);
  StepRecorder recorder(servers, files, launch);
  JobLog log = run_job(world, servers, files, launch,
                       [&](Ranks::Clock clock) { return recorder.start_ranks(std::move(clock)); });
  const bool is_kept = memo.add(recorder.finish());
  if (is_known != nullptr) *is_known = is_kept && recorder.is_whole();
  return log;
}

}  // namespace derail::sim::job
