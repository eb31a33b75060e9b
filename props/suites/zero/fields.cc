#include "props/suites/zero/fields.h"

#include <fmt/format.h>

#include <cmath>

namespace derail::props {

Fields fields_of(const Progress& progress) {
  // Bound whole, so that a new member does not compile until it is named here.
  const auto& [counters, window, loss_scale] = progress;
  const auto& [micro_steps, global_steps, skipped_steps, micro_step_id] = counters;
  const auto& [scale, stable_updates, hysteresis_left] = loss_scale;
  return {{"micro_steps", micro_steps},
          {"global_steps", global_steps},
          {"skipped_steps", skipped_steps},
          {"micro-step id", micro_step_id},
          {"micro-batches held", window.held},
          {"window closed", window.closed},
          {"manual flag set", window.manual_boundary.has_value()},
          {"manual flag", window.manual_boundary.value_or(false)},
          {"loss scale", scale},
          {"updates since the scale changed", stable_updates},
          {"hysteresis left", hysteresis_left}};
}

std::string differing_fields(const Fields& ours, const Fields& theirs) {
  std::string text;
  for (const auto& [name, value] : ours) {
    const auto other = theirs.find(name);
    if (other == theirs.end() || other->second == value) continue;
    if (std::isnan(value) && std::isnan(other->second)) continue;
    text += fmt::format("{}{} {}, not {}", text.empty() ? "" : "; ", name, value, other->second);
  }
  return text;
}

}  // namespace derail::props
