#pragma once

// Peers::exchange for lists of numbers.

#include <cstring>
#include <string>
#include <string_view>
#include <vector>

#include "model/env/collectives.h"

namespace derail {

/// Every rank's numbers, in rank order.
template <typename Number>
std::vector<std::vector<Number>> exchange_numbers(Peers& peers, std::string_view purpose,
                                                  const std::vector<Number>& numbers) {
  std::string message(numbers.size() * sizeof(Number), '\0');
  if (!numbers.empty()) std::memcpy(message.data(), numbers.data(), message.size());
  std::vector<std::vector<Number>> result;
  result.reserve(peers.world_size());
  for (const std::string& reply : peers.exchange(purpose, std::move(message))) {
    std::vector<Number>& theirs = result.emplace_back(reply.size() / sizeof(Number));
    if (!theirs.empty()) std::memcpy(theirs.data(), reply.data(), theirs.size() * sizeof(Number));
  }
  return result;
}

}  // namespace derail
