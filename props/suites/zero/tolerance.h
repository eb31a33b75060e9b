#pragma once

// Worst-case bounds on what rounding can do to an update. docs/window.md gives the method.

#include <cstdint>
#include <span>
#include <vector>

#include "model/zero/config/config.h"

namespace derail::props {

/// An exact value, and how far from it a correct engine can be.
struct Bounded {
  double value = 0;
  double error = 0;

  /// False after a division by 0, or an overflow of the exact value.
  bool is_known() const;
  /// True too where no bound is known.
  bool admits(double actual) const;
};

Bounded product(Bounded a, Bounded b);

struct Summed {
  double sum = 0;
  /// Of the terms' absolute values.
  double magnitude = 0;
};

/// Adds each of `terms` to its own sum.
void add_terms(std::span<const double> terms, std::vector<Summed>& sums);

enum class Overflow : std::uint8_t {
  impossible,
  /// A partial sum may leave fp16, depending on the order of its terms.
  possible,
  certain,
};

/// Unscaled, and averaged over ranks.
struct WindowGradient {
  /// Empty for a parameter that no rank used.
  std::vector<std::vector<Bounded>> parameters;
  Bounded norm;
  Overflow overflow = Overflow::impossible;
};

/// `sums` are over the scaled gradients of `micro_batches` on each of `world` ranks.
WindowGradient bound_gradient(const std::vector<std::vector<Summed>>& sums,
                              const EngineConfig& config, std::int64_t micro_batches, int world,
                              double loss_scale);

Bounded clip_coefficient(Bounded norm, double max_norm);

/// Carries the error of one parameter's gradients through its optimizer's state.
class UpdateError {
 public:
  UpdateError(OptimizerConfig config, double weight_decay, std::int64_t elements);

  /// The bound on each new weight.
  std::vector<double> step(std::span<const float> weights, std::span<const Bounded> gradient,
                           double lr);

 private:
  /// Each `value` is a magnitude: that of the first moment, and the root of the second.
  struct Moments {
    Bounded first;
    Bounded root;
  };

  Bounded sgd_direction(Moments& moments, Bounded gradient) const;
  Bounded adam_direction(Moments& moments, Bounded gradient) const;

  OptimizerConfig config_;
  double weight_decay_;
  std::vector<Moments> moments_;
  std::int64_t steps_ = 0;
};

}  // namespace derail::props
