#pragma once

// Orders in which any beginning is a fair sample, since time may run out anywhere.

#include <cstddef>
#include <cstdint>
#include <map>
#include <vector>

namespace derail::props::crash {

/// Sorting by this visits a range evenly.
inline std::uint64_t spread(std::uint64_t index) { return index * 0x9e3779b97f4a7c15U; }

/// Indexes of things, in the order in which they are due.
using Queue = std::vector<std::size_t>;

/// One from each queue, and then round again.
template <typename Key>
Queue in_turns(const std::map<Key, Queue>& queues) {
  std::vector<const Queue*> left;
  left.reserve(queues.size());
  for (const auto& [key, queue] : queues) left.push_back(&queue);
  Queue all;
  for (std::size_t turn = 0; !left.empty(); ++turn) {
    std::erase_if(left, [&](const Queue* queue) { return queue->size() <= turn; });
    for (const Queue* queue : left) all.push_back((*queue)[turn]);
  }
  return all;
}

/// `share` of `first` for each one of `second`, for as long as both last.
inline Queue interleaved(const Queue& first, const Queue& second, std::size_t share) {
  Queue all;
  for (std::size_t one = 0, other = 0; one < first.size() || other < second.size();) {
    const bool is_due = other == second.size() || one < (other + 1) * share;
    all.push_back(one < first.size() && is_due ? first[one++] : second[other++]);
  }
  return all;
}

}  // namespace derail::props::crash
