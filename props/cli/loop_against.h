#pragma once

#include <optional>

#include "model/zero/config/config.h"
#include "props/cli/command.h"
#include "props/conform/ranks.h"
#include "props/window/ops.h"

namespace derail::cli {

/// Runs `ops` on the reference and on a real framework, at `stage` or at each that it has.
Result loop_against(const props::Ops& ops, EngineConfig config, std::optional<int> stage,
                    const props::conform::RankOptions& ranks);

}  // namespace derail::cli
