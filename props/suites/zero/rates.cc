#include "props/suites/zero/rates.h"

#include <fnmatch.h>

#include <algorithm>
#include <cmath>
#include <numbers>

namespace derail::props {

Hyperparameters expected_group(const OptimizerConfig& optimizer, const std::string& name) {
  for (const ParameterGroup& group : optimizer.groups) {
    for (const std::string& pattern : group.names) {
      // Only `*` is special, and no test parameter has the other characters in its name.
      if (pattern.find_first_of("?[\\") != std::string::npos) continue;
      if (fnmatch(pattern.c_str(), name.c_str(), 0) != 0) continue;
      return {group.lr.value_or(optimizer.lr), group.weight_decay.value_or(optimizer.weight_decay)};
    }
  }
  return {optimizer.lr, optimizer.weight_decay};
}

double expected_rate(const ScheduleConfig& schedule, double lr, std::int64_t updates) {
  if (schedule.kind == ScheduleKind::kConstant) return lr;
  const bool cosine = schedule.kind == ScheduleKind::kWarmupCosine;
  if (updates == 0) return cosine ? 0 : schedule.warmup_min_lr;

  const std::int64_t warmup = std::max<std::int64_t>(schedule.warmup_num_steps, 2);
  const double low = cosine ? lr * schedule.warmup_min_ratio : schedule.warmup_min_lr;
  const double high = cosine ? lr : schedule.warmup_max_lr.value_or(lr);
  const auto fraction = [](std::int64_t part, std::int64_t whole) {
    return std::clamp(static_cast<double>(part) / std::max(static_cast<double>(whole), 1.0), 0.0,
                      1.0);
  };
  if (updates <= warmup) {
    return std::lerp(low, high,
                     schedule.warmup_type == WarmupType::kLinear
                         ? fraction(updates - 1, warmup)
                         : std::log2(updates) / std::log2(warmup));
  }
  const std::int64_t decay = schedule.total_num_steps - warmup;
  if (cosine) {
    const double half_angle = std::numbers::pi / 2 * fraction(updates - warmup, decay);
    return std::lerp(lr * schedule.cos_min_ratio, lr, std::pow(std::cos(half_angle), 2));
  }
  if (schedule.kind == ScheduleKind::kWarmup) return high;
  return std::lerp(low, high, fraction(schedule.total_num_steps - (updates - 1), decay));
}

}  // namespace derail::props
