#include "props/suites/checkpoint/durability.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <ranges>

#include "props/suites/checkpoint/invariants.h"
#include "sim/storage/posix_model.h"

namespace derail::props {
namespace {

using sim::Operation;
using sim::OperationKind;

/// How many of the changes before a commit are each taken as the one that a power loss loses.
constexpr std::size_t kMostLossesTried = 6;

bool is_rename(const Operation& operation) { return operation.kind == OperationKind::rename; }
bool is_unlink(const Operation& operation) { return operation.kind == OperationKind::unlink; }

bool destroys(const Operation& operation) {
  return is_unlink(operation) || operation.kind == OperationKind::truncate ||
         (is_rename(operation) && operation.to.name.starts_with(".derail-"));
}

bool takes_data(const Operation& operation) {
  return is_unlink(operation) || (destroys(operation) && operation.from.name.starts_with("save-"));
}

bool states(const EvalRecord& record, Step step, const Metrics& metrics) {
  return record.step == step && std::ranges::all_of(metrics, [&](const auto& metric) {
           const auto found = record.metrics.find(metric.first);
           return found != record.metrics.end() &&
                  (found->second == metric.second ||
                   (std::isnan(found->second) && std::isnan(metric.second)));
         });
}

}  // namespace

void DurabilityChecker::promise(SaveNumber save, Step step) {
  if (history_.has_rot()) return;
  const Commit* commit = history_.commit_of(save);
  const bool committed = run_.check(kLastCheckpointSurvives, commit != nullptr, [&] {
    return fmt::format("save({}) returned, but its checkpoint has not been committed", step);
  });
  if (!committed) return;
  const auto covers = [&](const Commit& other) {
    return other.save == save || surely_before(*commit, other);
  };
  if (std::ranges::any_of(promises_, covers)) return;
  std::erase_if(promises_, [&](const Commit& other) { return surely_before(other, *commit); });
  promises_.push_back(*commit);
  check_promises(history_.current().commits, "now");
  check_worst_loss();
}

void DurabilityChecker::promise(Step step, const Metrics& metrics, Moment since,
                                bool misses_dropped_lines) {
  if (history_.has_rot()) return;
  const EvalFile& visible = *history_.current().evals;
  const auto is_own = [&](const EvalRecord& record) {
    return record.written > since && states(record, step, metrics);
  };
  const bool there = std::ranges::any_of(visible.records, is_own);
  // On an object store and over NFS, two appends at once can overwrite each other.
  if (run_.excuse(Excuse::eval_file_overwritten, !there && visible.overwritten > since)) return;
  const EvalFile durable = history_.evals_after_loss();
  const bool kept = std::ranges::any_of(visible.records, [&](const EvalRecord& record) {
    return is_own(record) && std::ranges::count(durable.records, record.end, &EvalRecord::end) > 0;
  });
  if (run_.excuse(Excuse::fsync_lost_data, !kept && misses_dropped_lines)) return;
  run_.check(kEvalResultsSurvive, kept, [&] {
    return fmt::format("the append of step {}'s result returned, but {}", step,
                       there ? "a power loss now would lose it" + history_.not_synced()
                             : "it is not in the eval file");
  });
}

void DurabilityChecker::observe(const sim::Change& change, const Difference& difference) {
  if (history_.has_rot()) return;
  const sim::Disk& disk = run_.world().disk();
  if (!difference.vanished.empty()) {
    check_promises(history_.current().commits, "now");
    check_worst_loss();
    unlink_may_overtake_ = true;
  } else if (unlink_may_overtake_ &&
             (change.kind == sim::ChangeKind::remove ||
              change.new_path.find("/.derail-trash-") != std::string_view::npos)) {
    unlink_may_overtake_ = false;
    if (!disk.all_durable()) {
      history_.commits_after_loss(takes_data, "a power loss that keeps only the loss of data");
    }
  }
  if (difference.appeared.empty() || disk.all_durable()) return;
  check_losses_at_commit();
  check_void_stays_void(difference.appeared.front());
}

/// Results are void by their place in the file, so the file up to there must not change.
void DurabilityChecker::check_void_stays_void(const Commit& commit) {
  const EvalFile& before = *history_.states_since(commit.began).front().evals;
  if (commit.again != Answer::yes ||
      std::ranges::count(before.records, commit.step, &EvalRecord::step) == 0) {
    return;
  }
  const EvalFile& now = *history_.current().evals;
  const bool durable = history_.evals_after_loss().text.starts_with(before.text);
  if (!durable && (run_.excuse(Excuse::fsync_lost_data, history_.has_dropped_eval_lines()) ||
                   run_.excuse(Excuse::eval_file_overwritten, now.overwritten > commit.began))) {
    return;
  }
  run_.check(kEvalResultsSurvive, durable, [&] {
    return fmt::format(
        "step {} was saved again, but a power loss now could undo the voiding of its results{}",
        commit.step, history_.not_synced());
  });
}

void DurabilityChecker::check_losses_at_commit() {
  const auto check = [&](std::string_view loss, const History::Keeps& keeps) {
    check_promises(history_.commits_after_loss(keeps, loss), fmt::format("after {}", loss), keeps);
  };
  std::vector<const Operation*> earlier = run_.world().disk().unsynced();
  const Operation* commit = earlier.back();
  earlier.pop_back();
  check("a power loss that keeps the rename alone",
        [&](const Operation& operation) { return &operation == commit; });
  // With one change before the commit, that was the same loss.
  if (earlier.size() < 2) return;
  // A pass leaves many unlinks unsynced, and to lose one of those only leaves debris.
  std::erase_if(earlier, [](const Operation* operation) { return is_unlink(*operation); });
  for (const Operation* lost : earlier | std::views::reverse | std::views::take(kMostLossesTried)) {
    check("a power loss that keeps all but one change",
          [&](const Operation& operation) { return &operation != lost; });
  }
}

void DurabilityChecker::check_worst_loss() {
  const sim::Disk& disk = run_.world().disk();
  if (promises_.empty() || disk.all_durable()) return;
  check_promises(history_.commits_after_loss(destroys), "after a power loss now", destroys);
}

void DurabilityChecker::check_promises(const std::vector<Commit>& left, std::string_view when,
                                       const History::Keeps& keeps) {
  for (const Commit& promised : promises_) {
    const bool kept = std::ranges::any_of(
        left, [&](const Commit& commit) { return !surely_before(commit, promised); });
    run_.check(kLastCheckpointSurvives, kept, [&] {
      return fmt::format("expected step {} or a later save to restore; {}, {}{}", promised.step,
                         when, left.empty() ? "nothing does" : "there is only " + steps_of(left),
                         keeps ? history_.not_synced(keeps) : "");
    });
  }
}

}  // namespace derail::props
