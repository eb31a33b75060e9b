#pragma once

// What the tasks of one manager tell each other. None of it says what is on storage.

#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "model/checkpoint/directory.h"
#include "model/checkpoint/format/names.h"
#include "model/env/tasks.h"

namespace derail {

/// Requests for passes: at most one runs, and one is pending. Thread-safe.
class PassQueue {
 public:
  explicit PassQueue(Tasks& tasks) : monitor_(tasks.make_monitor()) {}

  void request();
  /// Refuses further requests. With `last_pass`, adds one of its own if there ever was one;
  /// without, drops the one that is pending.
  void close(bool last_pass);
  /// The report of the latest pass, once none is running or pending.
  std::optional<PruneReport> wait_until_idle();

  /// For the worker. Returns false once the queue is closed and drained.
  bool wait_for_request();
  void clear_request();
  void finish_pass(PruneReport report);

 private:
  std::unique_ptr<Monitor> monitor_;
  bool pending_ = false;
  bool running_ = false;
  bool ever_requested_ = false;
  bool closed_ = false;
  std::optional<PruneReport> report_;
};

/// What has happened to a step, as a pass is about to remove it.
struct StepUse {
  bool pinned = false;
  /// The pass may have judged another save than the one that is there now.
  bool saved_during_pass = false;

  bool is_free() const;
};

/// Keeps pins, saves and passes off each other's steps. Thread-safe.
class StepLocks {
 public:
  explicit StepLocks(Tasks& tasks)
      : monitor_(tasks.make_monitor()), eval_file_(tasks.make_monitor()) {}

  /// Waits while the step is being committed or retired, so that storage then tells the truth.
  void add_pin(Step step);
  /// Returns whether a pass has seen the pin, and so may have work left.
  bool drop_pin(Step step) noexcept;

  /// Both throw UsageError if the step is pinned.
  void begin_save(Step step);
  void begin_commit();
  void end_save() noexcept;

  /// Returns the pinned steps.
  std::set<Step> begin_pass();
  /// Those of `steps` that `is_free` accepts. No pin or commit comes to them until release_claims.
  std::set<Step> claim(const std::set<Step>& steps, const std::function<bool(StepUse)>& is_free);
  void release_claims() noexcept;

  /// Held while the eval file is appended to or synced. Only one fsync learns that lines were
  /// dropped, and on an object store an append rewrites the whole file.
  Monitor& eval_file() { return *eval_file_; }
  /// After a failed fsync the eval file shows lines that the disk may never get. Hold eval_file().
  bool& eval_file_doubtful() { return eval_file_doubtful_; }

 private:
  void refuse_if_pinned(Step step) const;

  std::unique_ptr<Monitor> monitor_;
  std::multiset<Step> pins_;
  std::set<Step> pins_seen_;
  std::optional<Step> saving_;
  bool committing_ = false;
  std::set<Step> saved_during_pass_;
  std::set<Step> claimed_;
  bool eval_file_doubtful_ = false;
  std::unique_ptr<Monitor> eval_file_;
};

}  // namespace derail
