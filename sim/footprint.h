#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "sim/strategy/split_mix.h"

namespace derail::sim {

/// The kinds of state that tasks share. Those before `listing` are kept by storage, and those from
/// `machine` to `task` are gone after a power loss.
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
  progress,  ///< What is synced, and which ops have begun. It is only added to.
};

enum class Access : std::uint8_t {
  read,
  add,  ///< A change whose order among others of its kind does not matter.
  write,
};

/// What some steps of a run have touched.
class Footprint {
 public:
  void note(Shared kind, std::uint64_t id, Access access) {
    note(mix_seeds(static_cast<std::uint64_t>(kind), id) >> kAccessBits, access);
    outlasts_power_loss_ |=
        kind >= Shared::counters || (kind <= Shared::liveness && access != Access::read);
  }
  void note_power_loss() { loses_power_ = true; }
  bool loses_power() const { return loses_power_; }

  void merge(const Footprint& other) {
    for (const Touch touch : other.touches_) note(touch.thing, touch.access);
    outlasts_power_loss_ |= other.outlasts_power_loss_;
    loses_power_ |= other.loses_power_;
  }

  /// If not, this has the same effects before `later` as after it, or none if power is lost then.
  bool conflicts_with(const Footprint& later) const {
    return (outlasts_power_loss_ && later.loses_power_) ||
           std::ranges::any_of(touches_, [&](Touch own) {
             const auto same = std::ranges::lower_bound(later.touches_, own.thing, {}, thing_of);
             return same != later.touches_.end() && same->thing == own.thing &&
                    (own.access == Access::write || own.access != same->access);
           });
  }

 private:
  static constexpr int kAccessBits = 2;
  /// Small, since a search keeps millions.
  struct Touch {
    std::uint64_t thing : 64 - kAccessBits;
    Access access : kAccessBits;
  };
  static std::uint64_t thing_of(Touch touch) { return touch.thing; }

  void note(std::uint64_t thing, Access access) {
    const auto same = std::ranges::lower_bound(touches_, thing, {}, thing_of);
    if (same == touches_.end() || same->thing != thing) {
      touches_.insert(same, Touch{thing, access});
    } else if (same->access != access) {
      // To read a thing and to add to it conflicts with all that writing it does.
      same->access = Access::write;
    }
  }

  /// Each thing once, in order.
  std::vector<Touch> touches_;
  bool outlasts_power_loss_ = false;
  bool loses_power_ = false;
};

}  // namespace derail::sim
