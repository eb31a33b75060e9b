#pragma once

// The window contract of docs/window.md as a pure model. It shares no logic with the engine.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "model/zero/config/config.h"
#include "props/suites/window/ops.h"

namespace derail::props {

/// The part of a config on which the contract depends.
struct WindowRules {
  std::int64_t gas = 1;
  bool managed = true;
  /// For fp16.
  std::optional<LossScaleConfig> loss_scale;
};

WindowRules rules_of(const EngineConfig& config);

/// What can be read off an engine between calls.
struct WindowCounters {
  std::int64_t micro_steps = 0;
  std::int64_t applied_updates = 0;
  std::int64_t skipped_updates = 0;
  double loss_scale = 1;
  bool boundary = false;

  bool operator==(const WindowCounters&) const = default;
};

/// What one op must do.
struct Verdict {
  enum class Effect : std::uint8_t {
    none,
    refused,  ///< The call is an error, and changes nothing.
    ignored,  ///< A zero_grad in mid-window.
    cleared,  ///< A zero_grad that drops `micro_batches`, which may be none.
    applied,  ///< An update of `micro_batches`.
    skipped,  ///< An update that drops `micro_batches` because of an overflow.
    empty,    ///< An update with nothing held.
  };

  Effect effect = Effect::none;
  /// For a backward, the one that it adds.
  std::vector<int> micro_batches;
  /// The first ignored zero_grad of an engine. A restart makes a new engine.
  bool warns = false;
  /// Why it is refused.
  std::string_view reason;
  /// After the op.
  WindowCounters counters;
};

class WindowContract {
 public:
  explicit WindowContract(const WindowRules& rules);

  Verdict apply(Op op);
  /// The window holds a gradient that is not finite, although no backward:inf put it there.
  void overflow() { overflow_ = true; }

  const std::vector<int>& held() const { return held_; }
  bool in_no_sync() const { return in_no_sync_; }
  /// Empty if `op` is allowed now.
  std::string_view refusal(Op op) const;
  WindowCounters counters() const;

 private:
  bool flag() const;
  Verdict step();
  Verdict zero_grad(bool force);
  std::vector<int> take_window();
  void rescale(bool overflow);

  WindowRules rules_;
  WindowCounters counters_;
  std::vector<int> held_;
  int next_micro_batch_ = 0;
  std::optional<bool> manual_flag_;
  bool closed_ = false;
  bool overflow_ = false;
  bool in_no_sync_ = false;
  bool warned_ = false;
  std::int64_t clean_updates_ = 0;
  std::int64_t overflows_tolerated_ = 0;
};

/// An update that moves the weights.
struct ExpectedUpdate {
  /// The index of its step.
  std::size_t op = 0;
  /// Each counts once.
  std::vector<int> micro_batches;

  bool operator==(const ExpectedUpdate&) const = default;
};

/// What a whole sequence must do.
struct Prediction {
  /// One for each op.
  std::vector<Verdict> verdicts;
  std::vector<ExpectedUpdate> updates;
  /// On each rank.
  int zero_grad_warnings = 0;
  /// The index of the first op that is an error.
  std::optional<std::size_t> first_refused;
};

Prediction predict(std::span<const Op> ops, const WindowRules& rules);

}  // namespace derail::props
