#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>

namespace derail::shm {

inline constexpr std::size_t kLineBytes = 64;

/// One side's view of a queue of bytes in shared memory, with one writer and one reader. Both go
/// on by whole cache lines, so no element of a tensor is ever split.
class Ring {
 public:
  /// Counts of all bytes so far. They lie two lines apart, since CPUs fetch lines in pairs.
  struct Positions {
    alignas(2 * kLineBytes) std::atomic<std::uint64_t> written;
    alignas(2 * kLineBytes) std::atomic<std::uint64_t> read;
  };

  Ring(Positions& positions, std::span<char> bytes) : positions_(&positions), bytes_(bytes) {}

  /// What can be written in one piece.
  std::span<char> room() const {
    const std::uint64_t written = positions_->written;
    return piece(written, bytes_.size() - (written - positions_->read));
  }
  void publish(std::size_t count) { positions_->written += in_whole_lines(count); }

  /// What can be read in one piece.
  std::span<const char> filled() const {
    const std::uint64_t read = positions_->read;
    return piece(read, positions_->written - read);
  }
  void release(std::size_t count) { positions_->read += in_whole_lines(count); }

 private:
  static std::size_t in_whole_lines(std::size_t count) {
    return (count + kLineBytes - 1) / kLineBytes * kLineBytes;
  }
  std::span<char> piece(std::uint64_t position, std::size_t most) const {
    const std::span<char> rest = bytes_.subspan(position % bytes_.size());
    return rest.first(std::min(rest.size(), most));
  }

  Positions* positions_;
  std::span<char> bytes_;
};

}  // namespace derail::shm
