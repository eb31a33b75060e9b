#pragma once

#include <string>

#include "props/findings/baseline.h"
#include "props/tools/run/search.h"

namespace derail::props::job {

/// An entry is a cause at a place, or a cause alone.
BaselineFormat baseline_format();

/// Also keeps each finding as a scenario, with its jobs' output and files, in the folder `out`.
Report report_of(const Plan& plan, const JobSearchResult& found, double seconds,
                 const Baseline& baseline, const std::string& out);

/// Fills in all that `report` says of the checks: what they tested and did not, whether a pass is
/// earned, their own text, and their keys of the JSON. Returns what the last line must add, as
/// "; partial: 2 of 41 planned runs; not applicable: schedule", which may be nothing.
std::string describe_checks(const Plan& plan, const JobSearchResult& found, Report& report);

/// The first line, with `job` of the JSON and the page's facts, and the stand-ins for kernels among
/// what is not tested.
void describe_what_ran(const Reference& reference, Report& report);

/// Adds "Files" to the text, and `files` to the JSON.
void describe_written_files(const Reference& reference, Report& report);

/// For a job that ends well and has not trained.
std::string why_no_update(const Reference& reference);

}  // namespace derail::props::job
