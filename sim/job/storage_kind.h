#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace derail::sim::job {

/// What the machines of a job have for the files that outlast it.
enum class StorageKind : std::uint8_t {
  shared,  ///< One file system, on which each sees a change at once.
  nfs,     ///< One file system, on which the others see a change late.
  local,   ///< A disk each.
};

/// Indexed by the enumeration.
inline constexpr std::array<std::string_view, 3> kStorageKinds = {"shared", "nfs", "local"};

}  // namespace derail::sim::job
