#pragma once

// Checks of what a manager's calls say about the directory. Each allows whatever was true at some
// moment of the call.

#include <optional>
#include <string_view>
#include <vector>

#include "props/suites/checkpoint/watcher.h"

namespace derail::props::checkpoint {

/// Made just before the call.
class Lookup {
 public:
  Lookup(Run& run, Watcher& watcher)
      : run_(run),
        watcher_(watcher),
        began_(watcher.history().tick()),
        promises_(watcher.promises()) {}

  /// Whether `step`, or with none any step, has had one whole checkpoint all through the call.
  bool stayed(std::optional<Step> step) const;
  /// Whether it has had one at any moment of the call.
  bool saw(Step step) const { return !commits_of(step).empty(); }
  bool saw_changes() const;
  /// Whether the eval file has had results, but none with the metric.
  bool saw_no_metric() const;
  /// `call` has answered with `step`. Returns whether that was ever there, whole.
  bool check_whole(std::string_view call, Step step) const;
  /// For restore() and latest_checkpoint().
  void check_latest(std::string_view call, std::optional<Step> step) const;
  /// restore() has given nothing.
  void check_nothing_to_restore() const;
  void check_best(std::optional<Step> step) const;

 private:
  std::vector<Commit> commits_throughout() const {
    return watcher_.history().commits_throughout(began_);
  }
  std::vector<Commit> commits_of(Step step) const;

  Run& run_;
  Watcher& watcher_;
  Moment began_;
  std::vector<Commit> promises_;
};

}  // namespace derail::props::checkpoint
