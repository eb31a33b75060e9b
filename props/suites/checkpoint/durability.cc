#include "props/suites/checkpoint/durability.h"

#include <fmt/format.h>

#include <algorithm>

#include "props/suites/checkpoint/invariants.h"
#include "sim/storage/posix_model.h"

namespace derail::props {
namespace {

using sim::Operation;
using sim::OperationKind;

bool is_rename(const Operation& operation) { return operation.kind == OperationKind::rename; }
bool is_unlink(const Operation& operation) { return operation.kind == OperationKind::unlink; }

bool destroys(const Operation& operation) {
  return is_unlink(operation) || operation.kind == OperationKind::truncate ||
         (is_rename(operation) && step_in_name(operation.from.name));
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

void DurabilityChecker::observe(const sim::Change& change, const Difference& difference) {
  if (history_.has_rot()) return;
  const sim::Disk& disk = run_.world().disk();
  if (!difference.vanished.empty()) {
    check_promises(history_.current().commits, "now");
    check_worst_loss();
    unlink_may_overtake_ = true;
  } else if (change.kind == sim::ChangeKind::remove && std::exchange(unlink_may_overtake_, false) &&
             !disk.all_durable()) {
    history_.commits_after_loss(is_unlink, "a power loss that keeps the unlinks");
  }
  if (!difference.appeared.empty() && !disk.all_durable()) {
    const std::string_view loss = "a power loss that keeps the rename alone";
    check_promises(history_.commits_after_loss(is_rename, loss), fmt::format("after {}", loss),
                   is_rename);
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
