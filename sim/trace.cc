#include "sim/trace.h"

#include "model/env/hash.h"
#include "sim/strategy/split_mix.h"

namespace derail::sim {

void Trace::add(Event event) {
  mix(event.time.count());
  digest_ = hash_bytes(event.text, hash_bytes(event.lane, digest_));
  if (snapshot_) {
    event.storage = std::make_shared<StorageSnapshot>(snapshot_());
    // Most events change nothing, and share the snapshot of the one before.
    const auto before = events_.empty() ? nullptr : events_.back().storage;
    if (before && *before == *event.storage) event.storage = before;
  }
  events_.push_back(std::move(event));
}

void Trace::mix(std::uint64_t value) { digest_ = mix_seeds(digest_, value); }

}  // namespace derail::sim
