#pragma once

// What the profiles share: how a call passes the scheduler, is recorded and is observed.

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "sim/storage/disk.h"

namespace derail::sim {

class ObservedDisk : public Disk {
 public:
  explicit ObservedDisk(Scheduler& scheduler) : scheduler_(scheduler) {}

  void on_call(std::function<void(const StorageCall&)> observer) final {
    on_call_ = std::move(observer);
  }
  void on_change(std::function<void(const Change&)> observer) final {
    on_change_ = std::move(observer);
  }

  Scheduler& scheduler() const { return scheduler_; }
  void announce(const StorageCall& call) const;
  void announce(const Change& change) const;
  /// The time of day on one machine. Clocks disagree, may be coarse, and jump at a reboot.
  std::int64_t clock_ns(int client);

 protected:
  void reset_clocks() { clocks_.clear(); }

 private:
  struct Clock {
    std::int64_t offset_ns = 0;
    std::int64_t resolution_ns = 1;
  };

  Scheduler& scheduler_;
  std::function<void(const StorageCall&)> on_call_;
  std::function<void(const Change&)> on_change_;
  std::map<int, Clock> clocks_;
  std::int64_t readings_ = 0;
};

/// One handle's way to its disk. That of an inspecting handle has no disk, and then there are no
/// events, faults or choices.
class Connection {
 public:
  Connection() = default;
  Connection(ObservedDisk& disk, int client) : disk_(&disk), client_(client) {}

  bool simulated() const { return disk_ != nullptr; }
  int client() const { return client_; }
  /// Needs simulated().
  ObservedDisk& disk() const { return *disk_; }
  /// The script's answer, cut to lie below `bound`, or else any from the plainest up to that.
  std::uint64_t pick(Question question, std::uint64_t bound) const;
  /// The script's answer, or else one of `usual`, whose first is the plainest.
  std::int64_t pick(Question question, std::span<const std::int64_t> usual) const;
  /// Yes in half of the cases that the script leaves open.
  bool happens(Question question) const { return pick(question, 2) == 1; }
  std::int64_t clock_ns() const { return simulated() ? disk_->clock_ns(client_) : 0; }
  void announce(ChangeKind kind, std::string_view path, std::string_view new_path = {}) const;

  bool is_directed() const { return simulated() && disk_->scheduler().is_directed(); }
  void touch(Shared kind, std::uint64_t id, Access access) const {
    if (simulated()) disk_->scheduler().touch(kind, id, access);
  }
  /// `directory` is 0 for a key.
  void touch_name(std::uint64_t directory, std::string_view name, Access access) const;

  /// Leaves sorted entries sorted in the plainest run.
  void shuffle(std::vector<Entry>& entries) const;

 private:
  friend class Request;

  ObservedDisk* disk_ = nullptr;
  int client_ = 0;
  int calls_in_progress_ = 0;
};

/// One call, from the moment at which the scheduler lets it go on.
class Request {
 public:
  /// Throws Killed. `name` and `path` must outlive it.
  Request(Connection& connection, std::string_view name, std::string_view path, EffectSet effects);

  /// Lets other tasks run in the middle of the call, at the point `name`. Throws Killed.
  void pause(std::string_view name) const;
  bool suffers(Effect effect) const { return effect_ == effect; }
  /// The error of a fault that stops the call before it does anything.
  std::optional<StorageCode> refusal() const;
  /// fail(), if there is a refusal.
  void fail_if_refused() const;
  /// Records the call and throws StorageError.
  [[noreturn]] void fail(StorageCode code) const;
  /// Records the call.
  void done(std::string_view result = {}) const;
  void done_with_bytes(std::uint64_t count) const;

 private:
  /// Counts a call as in progress on its handle while it waits for its turn.
  class Waiting;

  Connection& connection_;
  std::string_view name_;
  std::string_view path_;
  std::optional<Effect> effect_;
};

}  // namespace derail::sim
