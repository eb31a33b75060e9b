#include "sim/trace.h"

#include "model/env/hash.h"
#include "sim/strategy/split_mix.h"

namespace derail::sim {

void Trace::add(Event event) {
  mix(event.time.count());
  digest_ = hash_bytes(event.text, hash_bytes(event.lane, digest_));
  if (snapshot_) {
    StorageSnapshot now = snapshot_();
    const auto& before = events_.empty() ? nullptr : events_.back().storage;
    event.storage =
        before && *before == now ? before : std::make_shared<StorageSnapshot>(std::move(now));
  }
  events_.push_back(std::move(event));
}

void Trace::mix(std::uint64_t value) { digest_ = mix_seeds(digest_, value); }

}  // namespace derail::sim
