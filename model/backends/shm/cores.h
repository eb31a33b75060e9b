#pragma once

#include <span>

namespace derail::shm {

/// Moves this thread to a core that it may use and that is not in `taken`, which has the core of
/// each other rank. It stays if there are too few cores to go round. Its affinity ends as it was.
void move_to_free_core(std::span<const int> taken);

}  // namespace derail::shm
