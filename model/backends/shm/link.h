#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <span>

#include "model/backends/shm/neighbours.h"

namespace derail::shm {

/// As memcpy. A plain store first reads the line that it replaces, which adds half to the traffic.
void copy_past_cache(char* to, const char* from, std::size_t count);

/// One rank's bytes for another, in one collective call.
struct Message {
  /// Calls are numbered in the order in which they are made.
  std::uint64_t call = 0;
  /// What both sides must agree on, beside the size.
  std::uint64_t tag = 0;
  std::span<char> bytes;
  /// Keeps `bytes` alive.
  std::shared_ptr<const void> owner;
};

/// The messages under way to and from one neighbour. They pass through the two rings in order, a
/// piece at a time, and nothing here waits.
class Link {
 public:
  explicit Link(Neighbour neighbour) : neighbour_(std::move(neighbour)) {}

  int rank() const { return neighbour_.rank; }
  void queue_send(Message message) { sends_.push_back({std::move(message)}); }
  void queue_receive(Message message) { receives_.push_back({std::move(message)}); }

  // These two move one piece, and return false if they could not.
  bool push();
  bool pull(std::uint64_t last_call);

  /// The bytes of a call's message from `offset` on, as far as they have come in one piece. They
  /// are in the ring, or else in `destination`, if they have been pulled already.
  std::span<const char> peek(std::uint64_t call, std::span<const char> destination,
                             std::size_t offset);
  /// Drops what peek showed up to `end`.
  void skip(std::uint64_t call, std::size_t end);

  bool is_done_with(std::uint64_t last_call) const;
  // Whether one of these calls cannot go on until the neighbour writes, or until it reads.
  bool lacks_bytes(std::uint64_t last_call) const;
  bool lacks_room(std::uint64_t last_call) const;
  bool is_in_another_call() const { return is_in_another_call_; }
  bool has_hung_up() const;
  int core() const { return neighbour_.segment->core(); }
  void summon() const { neighbour_.segment->summons().ring(); }

 private:
  struct Transfer {
    Message message;
    bool has_begun = false;
    std::size_t moved = 0;

    std::span<char> rest() const { return message.bytes.subspan(moved); }
  };

  static bool has_any(const std::deque<Transfer>& transfers, std::uint64_t last_call) {
    return !transfers.empty() && transfers.front().message.call <= last_call;
  }
  std::span<const char> arrived();
  void consume(std::size_t count);

  Neighbour neighbour_;
  std::deque<Transfer> sends_;
  std::deque<Transfer> receives_;
  bool is_in_another_call_ = false;
};

}  // namespace derail::shm
