#include <fmt/format.h>

#include <algorithm>

#include "model/checkpoint/prune/pass.h"
#include "model/checkpoint/prune/scoring.h"
#include "props/zoo/checkpoint/bugs.h"
#include "props/zoo/checkpoint/wrappers.h"

namespace derail::props {
namespace {

using Checkpoints = ManagerParts::Checkpoints;

/// As if each save wrote straight into model.ckpt-<step>, and a name were proof enough.
std::vector<CheckpointInfo> with_unfinished_saves(const Survey& survey) {
  std::vector<CheckpointInfo> checkpoints = survey.complete();
  for (const SurveyEntry& entry : survey.entries) {
    const bool is_newest_save =
        entry.state == EntryState::leftover && entry.info.step >= 0 &&
        std::ranges::none_of(checkpoints, [&](const CheckpointInfo& other) {
          return other.step == entry.info.step || other.sequence > entry.info.sequence;
        });
    if (is_newest_save) checkpoints.push_back(entry.info);
  }
  return checkpoints;
}

/// Python's sorted(), to which NaN is neither more nor less than anything: it walls off the results
/// after it from those before.
std::vector<Score> rank_with_nan(Checkpoints complete, const RetentionPolicy& policy,
                                 const EvalLog& log) {
  std::vector<Score> scores =
      scores_of(complete, log, choose_metric(log, policy.best_exporter_metric));
  const double sign = policy.metric_larger_is_better.value_or(true) ? 1 : -1;
  for (std::size_t next = 1; next < scores.size(); ++next) {
    for (std::size_t at = next; at > 0 && sign * scores[at].value > sign * scores[at - 1].value;
         --at) {
      std::swap(scores[at], scores[at - 1]);
    }
  }
  return scores;
}

bool has_any_unreadable_line(const EvalLog& log, Checkpoints /*complete*/) {
  return !log.torn_lines.empty() || log.text.starts_with('\n') ||
         log.text.find("\n\n") != std::string::npos || log.text.find("\n\r\n") != std::string::npos;
}

std::vector<Score> rank_every_result(Checkpoints complete, const RetentionPolicy& policy,
                                     const EvalLog& log) {
  std::vector<CheckpointInfo> listed(complete.begin(), complete.end());
  for (const EvalResult& result : log.results) {
    if (std::ranges::count(listed, result.step, &CheckpointInfo::step) == 0) {
      listed.push_back({.step = result.step});
    }
  }
  const std::vector<Score> ranking = rank_checkpoints(listed, policy, log);
  if (!ranking.empty() &&
      std::ranges::count(complete, ranking.front().step, &CheckpointInfo::step) == 0) {
    throw Error(
        fmt::format("the best checkpoint, of step {}, does not exist", ranking.front().step));
  }
  return rank_checkpoints(complete, policy, log);
}

std::vector<Score> rank_by_auc_unless_told(Checkpoints complete, RetentionPolicy policy,
                                           const EvalLog& log) {
  if (policy.best_exporter_metric.empty()) policy.best_exporter_metric = "auc";
  return rank_checkpoints(complete, policy, log);
}

template <typename Key>
void order_by(ManagerParts& parts, Key key) {
  parts.counted = [key](const Survey& survey) {
    std::vector<CheckpointInfo> checkpoints = survey.complete();
    std::ranges::sort(checkpoints, {}, key);
    return checkpoints;
  };
}

/// Whatever follows the last '-' is the step, or 0 if that is no number.
std::vector<CheckpointInfo> with_lookalikes(const Survey& survey) {
  std::vector<CheckpointInfo> checkpoints = survey.complete();
  for (const SurveyEntry& entry : survey.entries) {
    if (entry.state != EntryState::ignored || entry.info.step >= 0) continue;
    const auto step = step_of_name("model.ckpt" + entry.name.substr(entry.name.rfind('-')));
    checkpoints.insert(step ? checkpoints.end() : checkpoints.begin(),
                       {.step = step.value_or(0), .path = entry.info.path});
  }
  return checkpoints;
}

/// The real store removes only what has the manifest that the pass saw.
class DeletesLookalikes final : public WrappedStore {
 public:
  using WrappedStore::WrappedStore;
  void retire(const Listing& listing, const Removal& removal, std::vector<Step>& retired) override {
    Removal ours = removal;
    std::erase_if(ours.expired, [&](const CheckpointInfo& checkpoint) {
      if (checkpoint.sequence == 0) delete_in_place(checkpoint.path);
      return checkpoint.sequence == 0;
    });
    real_->retire(listing, ours, retired);
  }
};

/// The first thing that a pattern such as "run[1]" matches: "run1".
std::string expand_as_pattern(std::string path) {
  for (std::size_t open = path.find('['); open != std::string::npos;
       open = path.find('[', open + 1)) {
    const std::size_t close = path.find(']', open + 2);
    if (close != std::string::npos) path.replace(open, close - open + 1, 1, path[open + 1]);
  }
  return path;
}

}  // namespace

std::vector<Bug> retention_bugs() {
  return {
      {.name = "partial-checkpoint-is-latest",
       .summary = "A save that was cut short is offered as the latest checkpoint.",
       .origin = "TorchEasyRec pull request 528; huggingface/transformers 35782",
       .invariant = "no-partial-checkpoint",
       .plant_in_manager = [](ManagerParts& parts) { parts.offered = with_unfinished_saves; }},
      {.name = "partial-checkpoint-counts",
       .summary = "An unfinished save counts toward N, so a pass deletes a whole one in its stead.",
       .origin = "TorchEasyRec pull request 528; pytorch/torchtitan 4197",
       .invariant = "recent-are-kept",
       .plant_in_manager = [](ManagerParts& parts) { parts.counted = with_unfinished_saves; }},
      {.name = "nan-hides-best",
       .summary = "A NaN among the metrics upsets the sort, and the best checkpoint is deleted.",
       .origin = "TorchEasyRec pull request 528; Lightning-AI/pytorch-lightning 2636",
       .invariant = "best-is-kept",
       .plant_in_manager = [](ManagerParts& parts) { parts.ranking = rank_with_nan; }},
      {.name = "torn-line-stops-pruning",
       .summary = "One torn or blank line in the eval file stops pruning for good.",
       .origin = "TorchEasyRec pull request 528",
       .invariant = "settles-after-close",
       .plant_in_manager =
           [](ManagerParts& parts) { parts.eval_log_is_unsettled = has_any_unreadable_line; }},
      {.name = "pruned-best-stops-pruning",
       .summary = "The best step was pruned before its result came, and every later pass fails.",
       .origin = "TorchEasyRec pull request 528",
       .invariant = "settles-after-close",
       .plant_in_manager = [](ManagerParts& parts) { parts.ranking = rank_every_result; }},
      {.name = "only-metric-not-used",
       .summary = "With one metric in the file and none named, every pass fails.",
       .origin = "TorchEasyRec pull request 528",
       .invariant = "settles-after-close",
       .plant_in_manager = [](ManagerParts& parts) { parts.ranking = rank_by_auc_unless_told; }},
      {.name = "recent-means-highest-step",
       .summary = "After a resume from an older step, each new save is deleted at once.",
       .origin = "TorchEasyRec pull request 528; huggingface/transformers 37260",
       .invariant = "recent-are-kept",
       .plant_in_manager = [](ManagerParts& parts) { order_by(parts, &CheckpointInfo::step); }},
      {.name = "lookalike-name-is-checkpoint",
       .summary = "model.ckpt-best is deleted as step 0, and a dated copy becomes the latest.",
       .origin = "TorchEasyRec pull request 528",
       .invariant = "others-are-untouched",
       .plant_in_manager =
           [](ManagerParts& parts) {
             parts.counted = parts.offered = with_lookalikes;
             wrap_store<DeletesLookalikes>(parts);
           }},
      {.name = "model-dir-is-pattern",
       .summary = "model_dir is taken as a glob pattern, so run[1] prunes its sibling run1.",
       .origin = "TorchEasyRec pull request 528",
       .invariant = "others-are-untouched",
       .plant_in_manager =
           [](ManagerParts& parts) {
             parts.run_pass = [real = parts.run_pass](ManagerState& manager, PassContext context) {
               context.model_dir = expand_as_pattern(context.model_dir);
               return real(manager, context);
             };
           }},
      {.name = "ordered-as-strings",
       .summary = "Checkpoints are ordered by name, so step 100 is older than step 90.",
       .origin = "huggingface/transformers 26961 and 27138",
       .invariant = "recent-are-kept",
       .plant_in_manager =
           [](ManagerParts& parts) {
             order_by(parts, [](const CheckpointInfo& info) { return checkpoint_name(info.step); });
           }},
  };
}

}  // namespace derail::props
