#pragma once

// The accumulation window, as pure transitions of Progress.

#include <cstdint>

#include "model/zero/config/config.h"
#include "model/zero/progress.h"

namespace derail {

/// The flag, outside step().
bool is_boundary(const EngineConfig& config, const Progress& progress);

/// Whether a step() now would apply the window.
bool step_updates(const EngineConfig& config, const Progress& progress);

/// `closes`: it ran at a boundary and outside no_sync.
Progress after_backward(Progress progress, bool closes);
Progress after_step(Progress progress, bool updated);
Progress after_setting_boundary(Progress progress, bool is_boundary);

enum class Caller : std::uint8_t { engine, optimizer };

struct ZeroGradCall {
  Caller caller = Caller::engine;
  bool force = false;
};

struct ZeroGradOutcome {
  bool clears = false;
  Progress progress;
};

ZeroGradOutcome decide_zero_grad(const Progress& progress, ZeroGradCall call);

}  // namespace derail
