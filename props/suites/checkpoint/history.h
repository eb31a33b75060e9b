#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "props/harness/run.h"
#include "props/suites/checkpoint/oracle.h"
#include "sim/storage/disk.h"

namespace derail::props {

/// What one change to storage did to the checkpoints.
struct Difference {
  std::vector<Commit> appeared;
  std::vector<Commit> vanished;
  bool evals_changed = false;

  bool empty() const { return appeared.empty() && vanished.empty() && !evals_changed; }
};

/// Every state that a model directory has been in: which saves were visible, and what the eval
/// file held. It checks that what is visible is whole, and stays as it was committed.
class History {
 public:
  struct State {
    Moment since = 0;
    /// Of each step, the save that replaced the others. What bit rot has touched is left out.
    std::vector<Commit> commits;
    std::shared_ptr<const EvalFile> evals;
    /// The visible saves, also those that were replaced.
    std::set<SaveNumber> saves;
    /// The virtual time of `since`.
    Duration time{};
  };

  History(Run& run, std::string model_dir);

  Moment tick() { return ++now_; }
  /// Only the first call for one `save` counts.
  void save_begins(SaveNumber save, int job, Step step, std::size_t least_files);
  /// A well-named entry that is not ours, and so need not be whole.
  void pass_over(Step step) { passed_over_.insert(step); }
  /// Whether there was such an entry: of `step`, if that is given.
  bool passes_over(std::optional<Step> step) const {
    return step ? passed_over_.contains(*step) : !passed_over_.empty();
  }
  Difference observe(const sim::Change& change);

  const State& current() const { return states_.back(); }
  /// The state at `moment`, and each one after it.
  std::span<const State> states_since(Moment moment) const;
  /// The same, with those that had not ended before `time`.
  std::span<const State> states_since(Moment moment, Duration time) const;
  /// Those that have been there from `moment` on.
  std::vector<Commit> commits_throughout(Moment moment) const;
  /// Null unless that save has been visible.
  const Commit* commit_of(SaveNumber save) const;
  /// -1 unless a save of that name has been visible.
  SaveNumber save_named(const SaveName& name) const;
  /// Whether a save that has been visible still has a manifest, rotten or not.
  bool has_manifest_of(SaveNumber save) const;
  /// Whether a pass on an object store has given notice that it removes a save of `step`.
  bool has_notice(Step step) const;
  bool was_attempted(Step step) const;
  bool has_rot() const { return has_rot_; }
  /// Whether a failed fsync has dropped eval lines.
  bool has_dropped_eval_lines() const { return has_dropped_eval_lines_; }
  /// The manifests, the folders and the notices of the visible checkpoints.
  std::set<std::string> paths() const;

  /// Which unsynced changes a power loss keeps; if empty, none.
  using Keeps = std::function<bool(const sim::Operation&)>;
  /// State::commits in what a power loss would leave. A partial checkpoint there is a violation
  /// too, if `loss_name` says which loss that is.
  std::vector<Commit> commits_after_loss(const Keeps& keeps = {}, std::string_view loss_name = {});
  /// The eval file in what the worst power loss would leave.
  EvalFile evals_after_loss();
  /// Further lines of an explanation, which name what that loss would take.
  std::string not_synced(const Keeps& keeps = {}) const;
  const std::string& model_dir() const { return model_dir_; }
  std::string eval_path() const;

 private:
  struct Save {
    Commit commit;
    std::size_t least_files = 0;
    std::uint64_t digest = 0;
    std::vector<std::string> paths;
  };

  std::string directory_of(Step step) const;
  /// The name in model_dir that `path` is in or under; empty if it is elsewhere.
  std::string_view entry_of(std::string_view path) const;
  std::set<Step> steps_in(Storage& storage) const;
  /// Why `stored` is not a whole checkpoint of `step`. Empty if it is.
  std::string flaw_of(const StoredCheckpoint& stored, Step step) const;
  std::vector<StoredCheckpoint> read_unless_rotten(const std::string& directory);
  void reread(Step step, const sim::Change& change, Difference& difference);
  /// So that no run has to be lucky enough for a late put to land just now.
  void check_late_puts(Step step);
  void add_commit(Save& save, const StoredCheckpoint& stored);
  void check_order(const Commit& commit);
  std::vector<Commit> one_per_step(const std::set<SaveNumber>& saves) const;

  Run& run_;
  std::string model_dir_;
  std::unique_ptr<Storage> storage_;
  StoredReader reader_;
  Moment now_ = 0;
  std::map<SaveNumber, Save> saves_;
  std::set<SaveNumber> visible_;
  /// Saves that a power loss took away before anyone could rely on them.
  std::set<SaveNumber> undone_;
  std::set<Step> passed_over_;
  /// Manifests that were put after a pass had removed their save. No reader takes them.
  std::set<std::string> orphans_;
  std::vector<State> states_;
  bool has_rot_ = false;
  bool has_dropped_eval_lines_ = false;
};

/// As "{10, 20}", oldest first.
std::string steps_of(std::vector<Commit> commits);

}  // namespace derail::props
