#pragma once

// Which micro-batches of a loop reach each update: what `derail loop` shows.

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "props/harness/run.h"
#include "props/suites/zero/counts.h"
#include "props/suites/zero/workload.h"

namespace derail::props {

struct LoopUpdate {
  /// The index of its step.
  std::size_t op = 0;
  Counts counts;
};

/// Read off the engine, not predicted.
struct LoopResult {
  /// Leaves out updates that moved nothing.
  std::vector<LoopUpdate> updates;
  /// On rank 0.
  int zero_grad_warnings = 0;
  /// After each update that held something, skipped ones included.
  std::vector<double> loss_scales;
  /// Where the engine broke the contract.
  std::optional<Violation> violation;
};

/// Runs the real engine in the simulator with one-hot inputs, SGD at lr 1 and no clipping. Throws
/// UsageError, naming the op, for a call that the contract makes an error, and for too long a loop.
LoopResult run_loop(const Ops& ops, const EngineConfig& config, int world);

/// With `updates` and `zero_grad_warnings`.
Json to_json(const LoopResult& result);
/// The result, with what the contract says became of the micro-batches that reached no update.
std::string describe_loop(const Ops& ops, const EngineConfig& config, int world,
                          const LoopResult& result);

}  // namespace derail::props
