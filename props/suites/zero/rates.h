#pragma once

// Parameter groups and schedules a second time, for the oracle, which shares no logic with model/.

#include <cstdint>
#include <string>

#include "model/zero/config/config.h"

namespace derail::props {

Hyperparameters expected_group(const OptimizerConfig& optimizer, const std::string& name);
/// The rate of an update that follows `updates` applied ones.
double expected_rate(const ScheduleConfig& schedule, double lr, std::int64_t updates);

}  // namespace derail::props
