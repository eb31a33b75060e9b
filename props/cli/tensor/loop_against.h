#pragma once

#include <optional>

#include "model/zero/config/config.h"
#include "props/cli/command.h"
#include "props/suites/window/ops.h"
#include "props/tools/conform/ranks.h"

namespace derail::cli {

/// Runs `ops` on the reference and on a real framework, at `stage` or at each that it has.
Result loop_against(const props::Ops& ops, EngineConfig config, std::optional<int> stage,
                    const props::conform::RankOptions& ranks);

}  // namespace derail::cli
