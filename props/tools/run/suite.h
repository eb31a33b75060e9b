#pragma once

#include "props/harness/suite.h"

namespace derail::props::job {

/// Runs the scenarios of `derail run`. It generates none: props/tools/run/plan.h does that, from
/// what the job does. Outcome::findings has all that a run shows, each with its `cause`,
/// `function`, `file`, `explanation` and `comparison`.
const Suite& job_suite();

}  // namespace derail::props::job
