#include "model/zero/window.h"

namespace derail {

bool is_boundary(const EngineConfig& config, const Progress& progress) {
  if (!config.managed_gradient_accumulation) return false;
  return progress.window.manual_boundary.value_or(
      (progress.counters.micro_steps + 1) % config.gradient_accumulation_steps == 0);
}

bool step_updates(const EngineConfig& config, const Progress& progress) {
  return !config.managed_gradient_accumulation || is_boundary(config, progress);
}

Progress after_backward(Progress progress, bool closes) {
  ++progress.counters.micro_step_id;
  ++progress.window.held;
  progress.window.closed = closes;
  return progress;
}

Progress after_step(Progress progress, bool updated) {
  ++progress.counters.micro_steps;
  progress.window.closed = false;
  if (updated) {
    progress.counters.micro_step_id = 0;
    progress.window.held = 0;
  }
  return progress;
}

Progress after_setting_boundary(Progress progress, bool is_boundary) {
  progress.window.manual_boundary = is_boundary;
  if (!is_boundary) progress.window.closed = false;
  return progress;
}

ZeroGradOutcome decide_zero_grad(const Progress& progress, ZeroGradCall call) {
  // The flag is the wrong test: it is already true at the top of the last micro-step.
  ZeroGradOutcome outcome{call.force || progress.window.held == 0 || progress.window.closed,
                          progress};
  if (outcome.clears) {
    outcome.progress.window.held = 0;
    outcome.progress.window.closed = false;
  }
  return outcome;
}

}  // namespace derail
