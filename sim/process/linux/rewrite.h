#pragma once

#include <sys/types.h>

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>

namespace derail::sim {

/// A thread that is about to make a call.
struct Stop {
  pid_t thread = 0;
  /// What the filter returned with its verdict. Of several filters, the last that was loaded.
  std::uint16_t rule = 0;
  std::array<std::uint64_t, 6> arguments{};
  long number = 0;
};

/// Nothing if the thread has been killed.
std::optional<Stop> read_stop(pid_t thread);

/// What a call becomes before the kernel sees it.
struct Rewrite {
  /// If set, the call is not made, and returns this. It is negative for an errno.
  std::optional<std::int64_t> answer;
  /// By the position of an argument: the bytes that it is to point to, or its value.
  std::map<int, std::string> bytes;
  std::map<int, std::uint64_t> values;
  /// Another call to make in its place.
  std::optional<long> number;

  bool changes_call() const { return !answer && (!bytes.empty() || !values.empty()); }
};

/// Returns the call that the kernel will see, or nothing if it has been answered. If the rewrite
/// changes the call, undo_rewrite must follow when that returns.
std::optional<Stop> apply_rewrite(const Stop& stop, const Rewrite& rewrite);
/// Compilers count on a call to leave its arguments alone.
void undo_rewrite(const Stop& original);

}  // namespace derail::sim
