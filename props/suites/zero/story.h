#pragma once

// The lines with which a run tells what it does.

#include <cstddef>
#include <optional>
#include <string>

#include "props/suites/zero/play.h"
#include "props/suites/zero/workload.h"

namespace derail::props {

/// Such as "stage 2 on 2 ranks, gas 4, bf16".
std::string describe_setup(const ZeroWorkload& workload);
/// The settings that decide what an update does, but for those at their defaults: "SGD, lr 0.05,
/// clipping at 1".
std::string describe_optimizer(const EngineConfig& config);
std::string opening_line(const ZeroPlan& plan, Version version);
/// The calls up to the next update or restart, if `index` is the first of them.
std::optional<std::string> story_line(const ZeroPlan& plan, std::size_t index);
/// Such as "op 5 (step)".
std::string describe_op(const ZeroPlan& plan, std::size_t index);

}  // namespace derail::props
