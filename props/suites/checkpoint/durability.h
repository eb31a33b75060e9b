#pragma once

#include <vector>

#include "model/checkpoint/eval_log.h"
#include "props/suites/checkpoint/history.h"

namespace derail::props {

/// Checks what the worst power loss would leave, at each change that could make that worse, so that
/// no run has to be lucky enough to lose power just then.
class DurabilityChecker {
 public:
  DurabilityChecker(Run& run, History& history) : run_(run), history_(history) {}

  /// A save has returned.
  void promise(SaveNumber save, Step step);
  /// The append of a result, which began at `since`, has returned.
  void promise(Step step, const Metrics& metrics, Moment since, bool misses_dropped_lines);
  void observe(const sim::Change& change, const Difference& difference);
  /// The acknowledged saves that no later one has superseded.
  const std::vector<Commit>& promises() const { return promises_; }

 private:
  void check_promises(const std::vector<Commit>& left, std::string_view when,
                      const History::Keeps& keeps = {});
  void check_worst_loss();
  void check_losses_at_commit();
  void check_void_stays_void(const Commit& commit);

  Run& run_;
  History& history_;
  std::vector<Commit> promises_;
  bool unlink_may_overtake_ = false;
};

}  // namespace derail::props
