#pragma once

#include <cstdint>
#include <optional>

#include "props/harness/run.h"
#include "props/suites/zero/transcript.h"
#include "props/suites/zero/workload.h"

namespace derail::props {

/// The calls as written, or a twin of them that must give the same bits.
enum class Version : std::uint8_t { as_written, engine_calls_only, without_restarts };

/// Makes the plan's calls on real engines, one for each simulated rank. Nothing if they could not
/// finish: then `run` has a violation, or a fault stopped them.
std::optional<Transcript> play(const ZeroPlan& plan, Version version, Run& run);

}  // namespace derail::props
