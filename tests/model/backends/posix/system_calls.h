#pragma once

// This test program is linked with --wrap for a few system calls, so that the real back end can be
// given answers that a local disk never gives.

#include <cstddef>
#include <functional>
#include <limits>
#include <string>
#include <string_view>

namespace derail::testing {

/// Applies to the thread that made it, for as long as it lives.
struct AlteredSystemCalls {
  AlteredSystemCalls();
  AlteredSystemCalls(const AlteredSystemCalls&) = delete;
  ~AlteredSystemCalls();

  /// The errno with which a call fails and has no effect, or 0 to let it through.
  std::function<int(std::string_view call, const std::string& path)> error;
  /// The most that one write or pread moves.
  std::size_t most_bytes = std::numeric_limits<std::size_t>::max();
};

}  // namespace derail::testing
