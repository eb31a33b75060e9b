#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "model/backends/shm/ring.h"
#include "model/os/descriptor.h"

namespace derail::shm {

/// Wakes one thread, from any process. The thread arms it, looks for work once more, and sleeps.
class Bell {
 public:
  void arm() { armed_ = 1; }
  void disarm() { armed_ = 0; }
  /// Returns false if `limit` passed with no ring.
  bool sleep(std::chrono::milliseconds limit);
  /// Makes no system call unless it is armed.
  void ring();

 private:
  alignas(2 * kLineBytes) std::atomic<std::uint32_t> armed_ = 0;
};

/// The shared memory of one rank: its bells, and a ring from each neighbour. It has no name, so it
/// takes no room in /dev/shm, only those who are handed it can open it, and it ends with them.
class Segment {
 public:
  /// Gives the file of a new one, or no descriptor if the system refuses.
  static Descriptor create(std::size_t ring_count);
  /// Null if the system refuses.
  static std::unique_ptr<Segment> map(const Descriptor& file);
  Segment(const Segment&) = delete;
  ~Segment();

  /// A neighbour has written to this rank, or has read from it.
  Bell& news() const;
  /// A neighbour is waiting for this rank.
  Bell& summons() const;
  /// Where this rank is waiting, or last did. Negative if that is not known.
  std::atomic<int>& core() const;
  /// Brings its pages into memory first.
  Ring ring(std::size_t index) const;

 private:
  struct Header;
  explicit Segment(std::span<char> memory) : memory_(memory) {}
  Header& header() const;

  std::span<char> memory_;
};

}  // namespace derail::shm
