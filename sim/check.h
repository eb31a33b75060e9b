#pragma once

// Checks your own training loop or checkpoint code in the simulator. docs/own-code.md has a worked
// example.

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "model/env/env.h"
#include "sim/fault.h"

namespace derail::sim {

/// One run. Storage and time last from one run_ranks to the next, which makes that a restart.
class Simulation {
 public:
  virtual ~Simulation() = default;

  /// Runs `main` as ranks "rank 0", "rank 1" and so on. True if all returned; false if one was
  /// killed or threw an Error. A deadlock, mismatched collectives or any other exception fail the
  /// check. Ranks run one at a time, so they may share variables without locks.
  virtual bool run_ranks(int world_size, const std::function<void(const Env&)>& main) = 0;
  /// The same, for ranks that use tensors.
  bool run_tensor_ranks(int world_size, const std::function<void(const Env&, Collectives&)>& main);

  /// Fails the check, and ends the run, unless `holds`. Call it from ranks or between them.
  virtual void require(const std::string& invariant, bool holds,
                       const std::string& explanation = {}) = 0;
  /// Requires `holds()` after every event from now on. It may use storage(), but no Env.
  virtual void always(const std::string& invariant, std::function<bool()> holds) = 0;
  /// Adds a line to the story of a failure. In a dead rank it throws instead, so whatever follows
  /// it happens only in a live one.
  virtual void note(const std::string& text) = 0;

  /// What is visible now, with no faults or events.
  virtual Storage& storage() = 0;
  /// Kills every rank; storage keeps what is durable, and some of the rest.
  virtual void lose_power() = 0;
  virtual void stop_faults() = 0;
  /// A number below `bound`, for your own choices. Shrinking moves it towards 0.
  virtual std::uint64_t pick(std::uint64_t bound) = 0;
};

struct CheckOptions {
  std::uint64_t runs = 200;
  std::uint64_t seed = 1;
  Profile storage = Profile::posix;
  /// Each run but the first gets up to `most_faults` of these, at random calls.
  std::vector<Effect> effects = {Effect::kill, Effect::power_loss, Effect::delay, Effect::error,
                                 Effect::short_write};
  int most_faults = 2;
  /// Every run gets these too.
  std::vector<Fault> faults;
};

struct CheckResult {
  std::uint64_t runs = 0;
  /// The invariant that failed, or empty.
  std::string invariant;
  /// The shrunk failure, told for people.
  std::string story;

  bool passed() const { return invariant.empty(); }
};

/// Calls `body` once for each run, until one fails, and then more times to shrink that. `body` must
/// keep no state from one call to the next. The same options give the same runs.
CheckResult check(const CheckOptions& options, const std::function<void(Simulation&)>& body);

}  // namespace derail::sim
