#pragma once

#include <string_view>

namespace derail::props {

/// Something that must hold. Its name is public: reports and scenario files carry it.
struct Invariant {
  /// Such as "last-checkpoint-survives".
  std::string_view name;
  /// One line.
  std::string_view meaning;
};

// Run::run_processes checks these in every suite.
inline constexpr Invariant kNoDeadlock{"no-deadlock", "Every task ends."};
inline constexpr Invariant kCollectivesMatch{
    "collectives-match", "All ranks make the same collective calls, and leave inputs alone."};
inline constexpr Invariant kNoCrash{
    "no-crash", "Nothing but an operating error is thrown, and the run neither dies nor hangs."};

}  // namespace derail::props
