#pragma once

// What retention must keep, worked out from a run's history and not from what the manager stores
// for the purpose. Only the order of saves is their names', which History checks against the run.

#include <cstdint>
#include <span>

#include "model/checkpoint/retention.h"
#include "props/harness/excuse.h"
#include "props/suites/checkpoint/eval_file.h"
#include "props/suites/checkpoint/stored.h"

namespace derail::props {

/// Where events raced, the contract allows either answer.
enum class Answer : std::uint8_t { no, either, yes };

/// A save that has become visible.
struct Commit {
  SaveNumber save = 0;
  Step step = 0;
  /// The job that saved it.
  int job = 0;
  Moment began = 0;
  Moment appeared = 0;
  /// Whether its step had been saved before.
  Answer again = Answer::no;
  /// The highest step that had a result when it appeared, though a crash may since have taken that.
  Step highest_evaluated = -1;
  SaveName name;
};

/// Whether `second` must have the higher name. Of saves that overlapped, either may.
bool surely_before(const Commit& first, const Commit& second);

/// The questions are about one of `commits`, which has one entry for each step.
struct Oracle {
  const RetentionPolicy& policy;
  std::span<const Commit> commits;
  const EvalFile& evals;
  /// A tie may go either way.
  bool ignores_order = false;

  /// Among the N committed last, or a K-th step. Either, if it would be so had saves that
  /// overlapped been ordered otherwise: it may then be the only one to record the highest step.
  Answer is_recent(const Commit& commit) const;
  /// Among the `count` with the best results.
  Answer is_best(const Commit& commit, std::int64_t count) const;
  Answer is_kept_as_best(const Commit& commit) const;
  /// Best, or awaiting its eval.
  Answer is_kept_for_evals(const Commit& commit) const;
  /// Recent, or kept for evals.
  Answer is_kept(const Commit& commit) const;
  /// Whether a pass must delete nothing.
  Answer is_unsure() const;
  /// Which of the questions about results has either answer, given that one has.
  Excuse doubt_about(const Commit& commit) const;
  /// Whether saving its step again has voided `record`.
  bool surely_voids(const EvalRecord& record) const;
  bool lacks_metric() const;
  bool reads_evals() const;
};

}  // namespace derail::props
