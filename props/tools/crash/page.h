#pragma once

// What only the HTML page of `derail crash` shows.

#include "props/findings/report.h"
#include "props/tools/crash/campaign.h"

namespace derail::props::crash {

/// Adds the command, the chart, and each finding's source and output, with no secrets. `report` has
/// a finding for each of `findings`, in order.
void describe_for_page(const Options& options, const Findings& findings, Report& report);

}  // namespace derail::props::crash
