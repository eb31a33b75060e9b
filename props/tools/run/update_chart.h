#pragma once

#include <optional>
#include <span>

#include "props/findings/chart.h"
#include "props/tools/run/resume_point.h"

namespace derail::props::job {

/// Each job of a run against the uninterrupted one, update by update. Nothing if no job can be
/// compared.
std::optional<Chart> update_chart(const Reference& reference, std::span<const PlayedJob> jobs);

}  // namespace derail::props::job
