#pragma once

#include <functional>

#include "model/env/env.h"
#include "sim/world.h"

namespace derail::sim {

/// World::start_ranks for code that uses tensors. Autograd runs on each rank's own thread, and
/// LibTorch's operators on one thread. `env.peers` is `collectives`. A new tensor on the CPU holds
/// poison until it is written.
///
/// A collective poisons its outputs when it is posted, and fills them in wait(). An input that
/// changes in between is reported as a mismatch. Data in flight is held outside LibTorch's
/// allocator.
void start_tensor_ranks(World& world, int world_size,
                        std::function<void(const Env& env, Collectives& collectives)> main);

}  // namespace derail::sim
