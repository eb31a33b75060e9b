#pragma once

// Checks of what a manager's calls say about the directory. Each allows whatever was true at some
// moment of the call. On NFS, which save an answer names may be as old as the caller's cache.

#include <optional>
#include <string_view>
#include <vector>

#include "props/suites/checkpoint/watcher.h"

namespace derail::props::checkpoint {

/// Made just before the call.
class Lookup {
 public:
  Lookup(Run& run, Watcher& watcher, int machine = 0)
      : run_(run),
        watcher_(watcher),
        machine_(machine),
        began_(watcher.history().tick()),
        began_time_(run.world().scheduler().now()),
        promises_(watcher.promises()) {}

  /// Whether `step`, or with none any step, has had one whole checkpoint all through the call.
  bool stayed(std::optional<Step> step) const;
  /// Whether it has had one at any moment of the call.
  bool saw(Step step) const { return !commits_of(step).empty(); }
  /// Whether it has had one at every moment that an answer may be about, the same or not.
  bool always_had(Step step) const;
  bool saw_changes() const;
  /// Whether the eval file has had results, but none with the metric.
  bool saw_no_metric() const;
  /// `call` has answered with `step`. Returns whether that was ever there, whole.
  bool check_whole(std::string_view call, Step step) const;
  /// For restore() and latest_checkpoint().
  void check_latest(std::string_view call, const std::optional<CheckpointInfo>& answer) const;
  /// For a restore of one step: no later save of that step had replaced `answer` all along.
  void check_of_step(std::string_view call, const CheckpointInfo& answer) const;
  /// restore() has given nothing.
  void check_nothing_to_restore() const;
  void check_best(const std::optional<CheckpointInfo>& answer) const;

 private:
  std::vector<Commit> commits_throughout() const {
    return watcher_.history().commits_throughout(began_);
  }
  std::vector<Commit> commits_of(Step step) const;
  /// Those that an answer may be about.
  std::span<const History::State> states() const;
  /// Null for nothing, and for a save that has never been visible.
  const Commit* commit_of(const std::optional<CheckpointInfo>& answer) const;
  /// Whether `state` has `commit`, and no later save: of `step`, if that is given.
  bool is_last(const History::State& state, const Commit& commit, std::optional<Step> step) const;
  bool is_latest(const History::State& state, const std::optional<CheckpointInfo>& answer) const;
  Answer is_best(const History::State& state, const EvalFile& evals,
                 const std::optional<CheckpointInfo>& answer) const;
  /// No later save than one of `step` was there throughout, or had been promised.
  void check_not_outdated(std::string_view call, std::optional<Step> step) const;
  void check_best_at_rest(std::optional<Step> step) const;
  std::string explain(std::string_view call, const std::optional<CheckpointInfo>& answer,
                      std::string_view superlative) const;

  Run& run_;
  Watcher& watcher_;
  int machine_;
  Moment began_;
  Duration began_time_;
  std::vector<Commit> promises_;
};

}  // namespace derail::props::checkpoint
