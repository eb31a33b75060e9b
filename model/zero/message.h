#pragma once

// Peers::exchange for lists of numbers.

#include <cstring>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "model/env/collectives.h"

namespace derail {

/// Shows every rank's numbers to `visit(rank, numbers)`, in rank order. They last only for that
/// call.
template <typename Number, typename Visit>
void exchange_numbers(Peers& peers, std::string_view purpose, const std::vector<Number>& numbers,
                      const Visit& visit) {
  std::string message(numbers.size() * sizeof(Number), '\0');
  if (!numbers.empty()) std::memcpy(message.data(), numbers.data(), message.size());
  std::vector<Number> theirs;
  int rank = 0;
  for (const std::string& reply : peers.exchange(purpose, std::move(message))) {
    theirs.resize(reply.size() / sizeof(Number));
    if (!theirs.empty()) std::memcpy(theirs.data(), reply.data(), theirs.size() * sizeof(Number));
    visit(rank++, std::span<const Number>(theirs));
  }
}

}  // namespace derail
