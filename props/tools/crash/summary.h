#pragma once

#include <string>
#include <vector>

#include "model/text/json.h"
#include "props/report/report.h"
#include "props/tools/crash/campaign.h"

namespace derail::props::crash {

std::string summary_text(const Options& options, const Findings& findings);
Json summary_json(const Options& options, const Findings& findings);
/// One for each finding, or one that passed.
std::vector<ReportCase> report_cases(const Options& options, const Findings& findings);

}  // namespace derail::props::crash
