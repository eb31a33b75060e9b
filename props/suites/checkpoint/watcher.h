#pragma once

#include <array>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "model/checkpoint/manager.h"
#include "props/suites/checkpoint/durability.h"
#include "props/suites/checkpoint/history.h"

namespace derail::props {

/// Checks watcher_invariants() on one model directory, for a whole run. It takes over the disk's
/// observers and Scheduler::on_idle. A suite tells it what its ranks ask of their managers:
///
///   CheckpointManager manager(env, watcher.options(), parts);
///   Watcher::Call call(watcher, "save 20");
///   manager.save(20, write, watcher.save_begins(id, job, 20));
///   watcher.save_returned(id, 20);
///   call.requested_prune();
///
/// A process that is no rank counts as a job of its own, for which only safety is checked.
class Watcher {
 public:
  /// One call of a manager, by any task. It names the task's activity, for faults.
  class Call {
   public:
    Call(Watcher& watcher, std::string activity);
    Call(const Call&) = delete;
    ~Call();

    /// The call has returned, and had to ask for a pass.
    void requested_prune();
    /// The call was close() or the destructor, and has returned.
    void closed();

   private:
    Watcher& watcher_;
    bool by_leader_;
    std::size_t disturbances_;
  };

  Watcher(Run& run, std::string model_dir, RetentionPolicy policy);
  Watcher(const Watcher&) = delete;
  ~Watcher();

  /// Call it in the process that makes the manager, once for each manager.
  ManagerOptions options();
  /// Every rank calls it, with one `save` that is larger than the job's earlier ones. The save's
  /// dataloader state must include what it returns. The ranks write at least `least_files` in all.
  DataloaderState save_begins(SaveNumber save, int job, Step step, std::size_t least_files = 0);
  /// Also for wait_for_save.
  void save_returned(SaveNumber save, Step step) { durability_.promise(save, step); }
  /// The append of an eval result has returned. It began at `since`, a tick of the history.
  void result_returned(Step step, const Metrics& metrics, Moment since) {
    durability_.promise(step, metrics, since, own_manager().misses_dropped_lines);
  }
  /// After a pin is taken, and before it is released.
  void pinned(Step step);
  void unpinned(Step step);
  /// Called after each change to storage.
  void on_change(std::function<void(const sim::Change&)> observer) {
    on_change_ = std::move(observer);
  }

  History& history() { return history_; }
  /// Whether a job other than the caller's has changed storage since `moment`.
  bool other_job_acted_since(Moment moment) const;
  const RetentionPolicy& policy() const { return policy_; }
  const std::vector<Commit>& promises() const { return durability_.promises(); }

 private:
  struct Manager {
    std::multiset<Step> pins;
    std::optional<Moment> pass_began;
    /// Whether a failed fsync that was not its own has dropped eval lines. It cannot know of those.
    bool misses_dropped_lines = false;
    /// By the pass that is running.
    std::set<Step> deleted;
    /// The rest is for rank 0.
    int calls_in_progress = 0;
    int passes_unasked = 0;
    bool in_prune = false;
    /// The latest save, which no pass may touch until it has committed.
    std::optional<std::pair<SaveNumber, Step>> saving;
    /// disturbances() just before the latest request for a pass.
    std::optional<std::size_t> request;
  };

  Manager& manager_of(std::string_view process);
  Manager& own_manager();
  /// Counts what can keep a pass from settling the directory: faults, and changes by others.
  std::size_t disturbances() const;
  void observe(const sim::StorageCall& call);
  void observe(const sim::Change& change);
  void check_author(const sim::Change& change, const Difference& difference);
  void check_deletion(const sim::Change& change, const Commit& removed);
  void check_restated(const Manager& manager);
  void begin_pass();
  void end_pass(const PruneReport& report);
  void check_idle();
  void check_settled(const Invariant& invariant, std::string_view when);

  Run& run_;
  RetentionPolicy policy_;
  History history_;
  DurabilityChecker durability_;
  std::map<std::string, Manager, std::less<>> managers_;
  std::optional<sim::ProcessId> leader_;
  std::function<void(const sim::Change&)> on_change_;
  std::size_t outside_changes_ = 0;
  /// By the ranks, and by the other job.
  std::array<Moment, 2> last_change_{};
};

}  // namespace derail::props
