#pragma once

#include <cstddef>
#include <optional>
#include <span>

namespace derail::shm {

/// How many of the host's threads are running now, or ready to.
std::optional<std::size_t> count_runnable_threads();

/// Moves this thread to a core that it may use and that is not in `taken`, which has the core of
/// each other rank. Its affinity ends as it was. It stays unless there is a core for each rank and
/// for each runnable thread: beside a stranger, every yield would cost it a whole time slice.
void move_to_free_core(std::span<const int> taken, std::size_t runnable_threads);

}  // namespace derail::shm
