#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "sim/fault_plan.h"

namespace derail::sim {

// Points that are no call at the seam, and that no fault strikes.

/// Before a task takes a lock.
inline constexpr std::string_view kLock = "lock";
/// Before a task starts, or goes on after it has waited. The path is its last call.
inline constexpr std::string_view kWake = "wake";
/// Before a request that timed out has its effect.
inline constexpr std::string_view kLand = "land";
/// The end of an activity. No other task can run there, so nothing can be held there.
inline constexpr std::string_view kReturn = "return";

/// Names a point of a run by its meaning: "the pruner's second list of model.ckpt-10". An empty
/// field matches all.
struct Address {
  static constexpr std::int64_t kEvery = 0;

  /// One task: "rank 1", "pruner", "pruner of other_job".
  std::string task;
  /// What the task is doing, or its first words.
  std::string during;
  /// As Fault::call, or one of the points above. Empty matches all but kLand, kReturn and kReaddir.
  std::string call;
  /// Part of the path.
  std::string path;
  /// Which of the matches, from 1, or kEvery.
  std::int64_t nth = 1;

  /// Whatever `nth` is.
  bool matches(const Call& made, const Caller& caller) const;
  bool operator==(const Address&) const = default;
};

/// A point that a run came to.
struct Point {
  Point(const Call& made, const Caller& caller);

  std::string process, task, activity, call, path;
  CallGroup group;
  /// The fault that struck there.
  std::optional<Effect> strike;
  /// The task died while it waited for its turn there.
  bool died = false;

  bool is_matched_by(const Address& address) const;
};

/// An address of just `points[index]`. It holds no part of a name that differs from run to run, and
/// counts as few points as it can, so that other calls may come and go.
Address address_of(std::span<const Point> points, std::size_t index);

/// The index of the point that `address` names.
std::optional<std::size_t> find_point(std::span<const Point> points, const Address& address);

}  // namespace derail::sim
