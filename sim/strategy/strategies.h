#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "sim/choices.h"

namespace derail::sim {

/// Uniform choices. The seed also sets how long a task tends to run before it is preempted.
std::unique_ptr<Strategy> random_strategy(std::uint64_t seed);

/// Always runs the task of highest priority, and lowers a priority at a few random points
/// (Burckhardt et al., "A Randomized Scheduler with Probabilistic Guarantees of Finding Bugs",
/// ASPLOS 2010). It finds what needs one task to be held back for long.
std::unique_ptr<Strategy> pct_strategy(std::uint64_t seed);

/// Gives the recorded answers, and 0 where there is none or it is out of range.
std::unique_ptr<Strategy> replay_strategy(Recording recording);

/// `recording` with its later answers moved by a few questions, as a small change to the code under
/// test would move them.
Recording shifted(Recording recording, std::uint64_t seed);

/// Offers `attempt` ever smaller cuts of the answers of `current()`, which it may adopt.
void shrink_recording(const std::function<Recording()>& current,
                      const std::function<void(Recording)>& attempt);

}  // namespace derail::sim
