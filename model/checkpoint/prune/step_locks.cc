#include "model/checkpoint/prune/step_locks.h"

#include <fmt/format.h>

#include <mutex>
#include <utility>

#include "model/env/probe.h"

namespace derail {

void PassQueue::request() {
  {
    const std::lock_guard lock(*monitor_);
    if (pending_ || closed_) return;
    pending_ = ever_requested_ = true;
  }
  // Outside the lock, so that the worker does not wake only to wait for it.
  monitor_->notify_all();
}

void PassQueue::close(bool last_pass) {
  const std::lock_guard lock(*monitor_);
  if (std::exchange(closed_, true)) return;
  pending_ = last_pass && ever_requested_;
  monitor_->notify_all();
}

std::optional<PruneReport> PassQueue::wait_until_idle() {
  const std::lock_guard lock(*monitor_);
  while (pending_ || running_) monitor_->wait();
  return report_;
}

bool PassQueue::wait_for_request() {
  const std::lock_guard lock(*monitor_);
  while (!pending_ && !closed_) monitor_->wait();
  running_ = pending_;
  return running_;
}

void PassQueue::clear_request() {
  const std::lock_guard lock(*monitor_);
  pending_ = false;
}

void PassQueue::finish_pass(PruneReport report) {
  // The old report can be large, and is freed outside the lock that prune() takes.
  std::optional<PruneReport> other = std::move(report);
  const std::lock_guard lock(*monitor_);
  report_.swap(other);
  running_ = false;
  monitor_->notify_all();
}

bool StepUse::is_free() const {
  if (pinned) probe<"prune: pin came during the pass">();
  return !pinned && !saved_during_pass;
}

void StepLocks::add_pin(Step step) {
  const std::lock_guard lock(*monitor_);
  while (claimed_.contains(step) || (committing_ && saving_ == step)) monitor_->wait();
  pins_.insert(step);
}

bool StepLocks::drop_pin(Step step) noexcept {
  const std::lock_guard lock(*monitor_);
  pins_.erase(pins_.find(step));
  return !pins_.contains(step) && pins_seen_.erase(step) > 0;
}

void StepLocks::refuse_if_pinned(Step step) const {
  if (pins_.contains(step)) {
    throw UsageError(
        fmt::format("{} is pinned, so it cannot be saved again. Release the pin first.",
                    checkpoint_name(step)));
  }
}

void StepLocks::begin_save(Step step) {
  const std::lock_guard lock(*monitor_);
  while (claimed_.contains(step)) monitor_->wait();
  refuse_if_pinned(step);
  saving_ = step;
  saved_during_pass_.insert(step);
}

void StepLocks::begin_commit() {
  const std::lock_guard lock(*monitor_);
  refuse_if_pinned(*saving_);
  committing_ = true;
}

void StepLocks::end_save() noexcept {
  const std::lock_guard lock(*monitor_);
  saving_.reset();
  committing_ = false;
  monitor_->notify_all();
}

std::set<Step> StepLocks::begin_pass() {
  const std::lock_guard lock(*monitor_);
  saved_during_pass_.clear();
  if (saving_) saved_during_pass_.insert(*saving_);
  pins_seen_ = {pins_.begin(), pins_.end()};
  return pins_seen_;
}

std::set<Step> StepLocks::claim(const std::set<Step>& steps,
                                const std::function<bool(StepUse)>& is_free) {
  const std::lock_guard lock(*monitor_);
  for (const Step step : steps) {
    const StepUse use{pins_.contains(step), saved_during_pass_.contains(step)};
    if (use.pinned) pins_seen_.insert(step);
    if (is_free(use)) claimed_.insert(step);
  }
  return claimed_;
}

void StepLocks::release_claims() noexcept {
  const std::lock_guard lock(*monitor_);
  claimed_.clear();
  monitor_->notify_all();
}

}  // namespace derail
