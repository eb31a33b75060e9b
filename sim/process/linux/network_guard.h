#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace derail::sim {

struct NetworkRefusal {
  int error = 0;
  /// For the user. Empty if nothing listens there, so that the call would have failed anyway.
  std::string text;
};

/// Nothing if a program may send to `address`, a sockaddr: it is no internet address, or it is of
/// this machine and all that listens there belongs to `own_threads`.
std::optional<NetworkRefusal> refusal_of(std::string_view address,
                                         const std::vector<pid_t>& own_threads);

}  // namespace derail::sim
