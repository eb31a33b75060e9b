#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "sim/job/background_work.h"
#include "sim/job/conflict_finder.h"
#include "sim/job/file_uses.h"
#include "sim/job/file_writes.h"
#include "sim/job/job.h"
#include "sim/job/ranks.h"

namespace derail::sim::job {

/// Keeps the JobLog of a running job, and its events in the world's trace.
class JobRecorder {
 public:
  JobRecorder(World& world, const Servers& servers, RunFiles& files, const Launch& launch);

  JobLog& log() { return log_; }
  /// Call it once, when the job has ended.
  JobLog finish();
  const JobFolders& folders() const { return files_.folders(); }
  /// By rank: the update that it has begun or last made. It is far ahead for one that has ended.
  const std::vector<std::int64_t>& updates_begun() const { return begun_; }
  /// For Fault::task: "rank 0", or "rank 0 thread 1".
  std::string task_of(const Gate& gate);
  /// For stories: the same, and " on machine 1" if there are several.
  std::string lane_of(const Gate& gate) { return task_of(gate) + on_machine(gate.rank); }
  std::string lane_of(int rank) const;
  int machine_of(int rank) const { return servers_.machine_of(rank); }
  std::string machine_name(int rank) const;
  std::string job_name() const;
  /// For Fault::during.
  std::string activity(std::int64_t updates) const;
  CodePlace place(std::string_view stack) const;
  /// A thread whose own stack has none of the user's lines is placed where it was started.
  CodePlace place(const Gate& gate, const std::string& stack) const;
  /// With the file that the rank last tried to open or change.
  Site site(int rank, const CodePlace& place) const;
  void thread_started(const Gate& gate) { origins_[gate.thread] = gate.stack; }
  void record(std::string lane, EventKind kind, const std::string& text, const std::string& place,
              std::uint64_t link = 0);

  /// Keeps the first reason. The ranks that are left go on until they wait, as they would until
  /// their launcher notices.
  void give_up(JobEnd end, std::string problem = {}, Site site = {});
  /// The same, but no rank goes on.
  void stop(JobEnd end, std::string problem = {}, Site site = {});
  /// Should the job fail before its next update, it has hung in this way.
  void note_timeout(std::string problem, Site site);
  bool is_over() const { return is_over_; }

  int ranks() const { return static_cast<int>(running_.size()); }
  bool runs(int rank) const { return running_[rank]; }
  int ranks_running() const;
  bool any_runs() const { return ranks_running() > 0; }
  void rank_ended(int rank) { running_[rank] = false; }
  void rank_finished(int rank);
  /// `status` is as a shell gives it.
  void rank_failed(int rank, int status, std::string output);

  void add_note(int rank, const Note& note);
  void add_refused_connection(const Gate& gate, const std::string& stack);
  void add_point(const Gate& gate, const Call& call, const std::string& place);
  void add_file_uses(const std::set<FileUse>& uses) { file_uses_.add(uses, log_); }

  struct MadeCall {
    CallResult result;
    /// Of an append or a write: whether its path led to something before.
    bool existed = false;
    bool was_made_to_fail = false;
    /// As StaleAnswer::belief.
    std::string stale_belief;
  };
  /// Returns its place.
  std::string add_file_call(const Gate& gate, const MadeCall& made);

  /// Call it whenever all threads have stopped. Returns the FileWrite that has just ended, if one
  /// has.
  std::optional<FileWrite> settled(const std::vector<const Gate*>& waiting,
                                   ThreadId last_let_through);

 private:
  std::string on_machine(int rank) const;
  void add_step(int rank, const StepMade& made, CodePlace place);
  void add_change(const Gate& gate, const MadeCall& made, const CodePlace& where,
                  const std::string& error);
  void note_read(int rank, const std::string& path);
  void throw_steps_away(int rank);
  void tell_start(int rank);

  World& world_;
  const Servers& servers_;
  RunFiles& files_;
  const Launch& launch_;
  JobLog log_;
  bool is_over_ = false;
  std::vector<bool> running_;
  /// By rank: the exception that is ending it, and its stack.
  std::map<int, std::pair<std::string, std::string>> failures_;
  std::vector<std::int64_t> begun_;
  std::optional<std::pair<std::string, Site>> timeout_;
  ConflictFinder conflicts_{files_, servers_.machines()};
  std::optional<std::int64_t> inherited_;
  std::map<ThreadId, std::string> lanes_;
  std::map<ThreadId, std::string> origins_;
  std::vector<int> named_threads_;
  std::map<std::string, std::int64_t> calls_made_;
  FileWriteTracker writes_;
  BackgroundWork background_;
  FileUses file_uses_{files_, servers_.code_folders()};
  /// By rank: the file of its last call.
  std::vector<std::string> last_files_;
  /// By rank: it has stepped, and its job has only then read what an earlier one saved. Its next
  /// step shows whether that was loaded over its weights.
  std::vector<bool> may_have_loaded_;
};

}  // namespace derail::sim::job
