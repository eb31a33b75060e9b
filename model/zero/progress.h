#pragma once

// How far training has come, as plain values. They are the same on every rank.

#include <cstdint>
#include <optional>

namespace derail {

struct Counters {
  /// Calls of step().
  std::int64_t micro_steps = 0;
  /// Updates that held something, skipped ones included.
  std::int64_t global_steps = 0;
  /// Updates skipped for an inf or a NaN.
  std::int64_t skipped_steps = 0;
  /// Calls of backward() since the last step() at a boundary.
  std::int64_t micro_step_id = 0;

  /// The position of the schedule.
  std::int64_t applied_updates() const { return global_steps - skipped_steps; }

  bool operator==(const Counters&) const = default;
};

struct WindowState {
  /// The micro-batches that the window holds.
  std::int64_t held = 0;
  /// The latest backward() ran at a boundary and outside no_sync, and since then the flag has not
  /// been false and no step() has come.
  bool closed = false;
  /// What set_gradient_accumulation_boundary() last set.
  std::optional<bool> manual_boundary;

  bool operator==(const WindowState&) const = default;
};

struct LossScaleState {
  double scale = 1;
  /// Updates since the last overflow, or since the start.
  std::int64_t stable_updates = 0;
  /// At 1, the next overflow halves the scale.
  std::int64_t hysteresis_left = 0;

  bool operator==(const LossScaleState&) const = default;
};

struct Progress {
  Counters counters;
  WindowState window;
  LossScaleState loss_scale;

  bool operator==(const Progress&) const = default;
};

}  // namespace derail
