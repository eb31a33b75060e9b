#include "props/suites/zero/tolerance.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace derail::props {
namespace {

constexpr double kFp32Roundoff = 0x1p-24;
constexpr double kLargestFp16 = 65504;
/// Half the spacing of the subnormal numbers of fp16, and of bf16, which bounds that of fp32.
constexpr double kFp16Underflow = 0x1p-25;
constexpr double kWideUnderflow = 0x1p-134;
/// Below this, a square is no normal fp32 number.
constexpr double kSmallestRoot = 0x1p-63;
constexpr double kInfinity = std::numeric_limits<double>::infinity();

double roundoff(Dtype dtype) {
  if (dtype == Dtype::kFp32) return kFp32Roundoff;
  return dtype == Dtype::kBf16 ? 0x1p-8 : 0x1p-11;
}

/// `number` after `times` more roundings in fp32.
Bounded rounded(Bounded number, int times) {
  const double largest = std::abs(number.value) + number.error;
  return {number.value, number.error + (times * ((kFp32Roundoff * largest) + kWideUnderflow))};
}

/// a x + b y, for a and b that are not negative.
Bounded blend(double a, Bounded x, double b, Bounded y) {
  return {(a * x.value) + (b * y.value), (a * x.error) + (b * y.error)};
}

}  // namespace

bool Bounded::is_known() const { return std::isfinite(value + error); }

bool Bounded::admits(double actual) const {
  return !is_known() || std::abs(actual - value) <= error;
}

Bounded product(Bounded a, Bounded b) {
  const double error = (a.error * std::abs(b.value)) + ((std::abs(a.value) + a.error) * b.error);
  return rounded({a.value * b.value, error}, 1);
}

void add_terms(std::span<const double> terms, std::vector<Summed>& sums) {
  sums.resize(terms.size());
  for (std::size_t index = 0; index < terms.size(); ++index) {
    sums[index].sum += terms[index];
    sums[index].magnitude += std::abs(terms[index]);
  }
}

WindowGradient bound_gradient(const std::vector<std::vector<Summed>>& sums,
                              const EngineConfig& config, std::int64_t micro_batches, int world,
                              double loss_scale) {
  const Dtype kept = config.accumulation_dtype();
  const Dtype sent = config.communication_dtype();
  const bool fp16 = kept == Dtype::kFp16 || sent == Dtype::kFp16;
  // In any order of summing, a term meets at most this many additions and changes of dtype.
  const auto roundings = static_cast<double>(micro_batches + world + 1);
  const double relative = std::pow(1 + std::max(roundoff(kept), roundoff(sent)), roundings) - 1;
  const double underflow =
      static_cast<double>(4 * micro_batches * world) * (fp16 ? kFp16Underflow : kWideUnderflow);
  const double divisor = loss_scale * world;

  WindowGradient gradient;
  double squares = 0;
  double error_squares = 0;
  std::int64_t elements = 0;
  for (const std::vector<Summed>& parameter : sums) {
    std::vector<Bounded>& bounds = gradient.parameters.emplace_back();
    for (const auto [sum, magnitude] : parameter) {
      const double error = (relative * magnitude) + underflow;
      const Bounded& bound = bounds.emplace_back(rounded({sum / divisor, error / divisor}, 3));
      squares += bound.value * bound.value;
      error_squares += bound.error * bound.error;
      ++elements;
      if (!std::isfinite(magnitude)) gradient.overflow = Overflow::certain;
      if (magnitude + error > (fp16 ? kLargestFp16 : std::numeric_limits<float>::max())) {
        gradient.overflow = std::max(gradient.overflow, Overflow::possible);
      }
    }
  }
  // Each square and each addition rounds, and the root halves the relative error.
  gradient.norm = rounded({std::sqrt(squares), std::sqrt(error_squares) + kSmallestRoot},
                          static_cast<int>(std::min<std::int64_t>(elements, 1 << 20)) + 2);
  return gradient;
}

Bounded clip_coefficient(Bounded norm, double max_norm) {
  if (max_norm == 0) return {1, 0};
  const auto at = [&](double value) { return std::min(1.0, max_norm / (value + 1e-6)); };
  const double exact = at(norm.value);
  return rounded({exact, std::max(at(std::max(0.0, norm.value - norm.error)) - exact,
                                  exact - at(norm.value + norm.error))},
                 3);
}

UpdateError::UpdateError(OptimizerConfig config, double weight_decay, std::int64_t elements)
    : config_(std::move(config)), weight_decay_(weight_decay), moments_(elements) {}

std::vector<double> UpdateError::step(std::span<const float> weights,
                                      std::span<const Bounded> gradient, double lr) {
  ++steps_;
  std::vector<double> errors;
  for (std::size_t index = 0; index < weights.size(); ++index) {
    const Bounded decay = rounded({weight_decay_ * weights[index], 0}, 2);
    Bounded input = gradient[index];
    if (config_.kind != OptimizerKind::kAdamW) input = rounded(blend(1, input, 1, decay), 1);
    input.value = std::abs(input.value);
    const Bounded direction = config_.kind == OptimizerKind::kSgd
                                  ? sgd_direction(moments_[index], input)
                                  : adam_direction(moments_[index], input);
    const Bounded weight{std::abs(weights[index]) + (lr * std::abs(decay.value)), 0};
    errors.push_back(rounded(blend(1, weight, lr, rounded(direction, 2)), 4).error);
  }
  return errors;
}

Bounded UpdateError::sgd_direction(Moments& moments, Bounded gradient) const {
  moments.first = rounded(blend(config_.momentum, moments.first, 1, gradient), 3);
  return moments.first;
}

Bounded UpdateError::adam_direction(Moments& moments, Bounded gradient) const {
  const double beta1 = config_.beta1;
  const double beta2 = config_.beta2;
  // As m + (1 - beta1)(g - m), the roundings are on the scale of the old moment too.
  const double cancelled = 3 * kFp32Roundoff * (moments.first.value + moments.first.error);
  moments.first = rounded(blend(beta1, moments.first, 1 - beta1, gradient), 4);
  moments.first.error += cancelled;
  // The root of the second moment is a weighted L2 norm of past gradients, and so its error is at
  // most the same norm of their errors.
  const auto norm = [&](double old, double added) {
    return std::sqrt((beta2 * old * old) + ((1 - beta2) * added * added));
  };
  moments.root = rounded({norm(moments.root.value, gradient.value),
                          norm(moments.root.error, gradient.error) + kSmallestRoot},
                         3);

  const auto steps = static_cast<double>(steps_);
  const Bounded top = product(moments.first, {1 / (1 - std::pow(beta1, steps)), 0});
  const Bounded root = product(moments.root, {1 / std::sqrt(1 - std::pow(beta2, steps)), 0});
  const double bottom = root.value + config_.eps;
  const double least = std::max(0.0, root.value - root.error) + config_.eps;
  if (least == 0) return {0, kInfinity};
  return rounded({top.value / bottom, (top.error + (top.value / bottom * root.error)) / least}, 6);
}

}  // namespace derail::props
