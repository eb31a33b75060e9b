#pragma once

#include "props/harness/suite.h"

namespace derail::props::job {

/// Runs the scenarios of `derail run`. It generates none: props/tools/run/plan.h does that, from
/// what the job does. Outcome::evaluations names every cause that a run shows.
const Suite& job_suite();

}  // namespace derail::props::job
