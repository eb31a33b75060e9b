#pragma once

#include <bitset>
#include <cstddef>
#include <cstdint>

#include "sim/strategy/split_mix.h"

namespace derail::sim {

/// The kinds of state that tasks share. Those before `listing` are kept by storage.
enum class Shared : std::uint8_t {
  name,      ///< In one directory, or a key.
  contents,  ///< A file's bytes, or a directory's set of names.
  listing,   ///< An object store's set of keys.
  liveness,  ///< Whether an inode has lost its name.
  machine,   ///< An NFS client's caches and open files.
  monitor,
  task,      ///< Whether it can run.
  counters,  ///< The order in which tasks, timers and ids are made.
  oracle,    ///< What a suite knows of the order of events.
};

enum class Access : std::uint8_t {
  read,
  add,  ///< A change whose order among others of its kind does not matter.
  write,
};

/// What some steps of a run have touched. Two things may share a bit, which can only add conflicts.
class Footprint {
 public:
  void note(Shared kind, std::uint64_t id, Access access) {
    Bits& bits = access == Access::read ? read_ : access == Access::add ? added_ : written_;
    bits.set(mix_seeds(static_cast<std::uint64_t>(kind), id) % kBits);
  }
  void note_everything() { written_.set(); }
  void merge(const Footprint& other) {
    read_ |= other.read_;
    added_ |= other.added_;
    written_ |= other.written_;
  }
  /// If not, the two have the same effects in either order.
  bool conflicts_with(const Footprint& other) const {
    return ((written_ & (other.read_ | other.added_ | other.written_)) |
            (added_ & (other.read_ | other.written_)) | (read_ & (other.added_ | other.written_)))
        .any();
  }

 private:
  static constexpr std::size_t kBits = 4096;
  using Bits = std::bitset<kBits>;

  Bits read_;
  Bits added_;
  Bits written_;
};

}  // namespace derail::sim
