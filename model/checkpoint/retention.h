#pragma once

// Which checkpoints stay. Pure functions, which serve other tools' layouts too: for those, set only
// `step` in each CheckpointInfo, and pass them in order of step.

#include <cstdint>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "model/checkpoint/checkpoint.h"
#include "model/checkpoint/eval_log.h"

namespace derail {

enum class ExporterType : std::uint8_t { latest, best };

struct RetentionPolicy {
  /// How many of the most recent checkpoints stay. 0 keeps all.
  std::int64_t keep_checkpoint_max = 0;
  /// With `best`, the best by metric stay too.
  ExporterType exporter_type = ExporterType::latest;
  /// If empty: the only metric there is, else "auc".
  std::string best_exporter_metric;
  /// If unset: true, but a metric that is named like a loss is then an error.
  std::optional<bool> metric_larger_is_better;
  /// How many count as the best.
  std::int64_t keep_best = 1;
  /// Also keeps this many of the oldest checkpoints after the last evaluated one.
  std::int64_t keep_awaiting_eval = 0;
  /// Also keeps every step that is a multiple of this. 0 keeps none.
  std::int64_t keep_every_steps = 0;

  /// Whether what stays depends on the eval file.
  bool needs_eval_log() const;
  /// Which way `metric` points. Throws UsageError if it is named like a loss, and that is not
  /// given.
  bool larger_is_better(std::string_view metric) const;
  /// Throws UsageError for a value out of range, or as larger_is_better does.
  void validate() const;
};

enum class KeepReason : std::uint8_t { keep_all, recent, best, awaiting_eval, periodic, pinned };

/// As "awaiting eval".
std::string_view to_string(KeepReason reason);

struct Verdict {
  CheckpointInfo checkpoint;
  /// Empty if the policy no longer needs it.
  std::vector<KeepReason> reasons;

  bool kept() const { return !reasons.empty(); }
};

struct Score {
  Step step = 0;
  double value = 0;
};

/// Whether the name is that of a loss, an error or a perplexity.
bool is_named_like_a_loss(std::string_view metric);

/// The metric that decides what is best: `wanted`, or the default if that is empty. Throws
/// UsageError, naming the metrics found, if there are results and none has it.
std::string choose_metric(const EvalLog& log, const std::string& wanted);

/// The result that counts for each of `complete` that has one, NaN included, in the order in which
/// the log first lists them.
std::vector<Score> scores_of(std::span<const CheckpointInfo> complete, const EvalLog& log,
                             const std::string& metric);

/// Best first, without NaN. A tie keeps its order.
std::vector<Score> rank_scores(std::vector<Score> scores, bool larger_is_better);

/// A verdict for each of `complete`, which is oldest first. The newest is always kept. Throws as
/// choose_metric and larger_is_better do. The caller must also heed EvalLog::has_live_tear.
std::vector<Verdict> decide_retention(std::span<const CheckpointInfo> complete,
                                      const RetentionPolicy& policy, const EvalLog& log,
                                      const std::set<Step>& pinned = {});

}  // namespace derail
