#pragma once

#include "props/harness/run.h"
#include "props/suites/zero/play.h"
#include "props/suites/zero/transcript.h"
#include "props/suites/zero/workload.h"

namespace derail::props {

/// Checks a play of the calls as written against the contract and the numeric oracle.
void judge(const ZeroPlan& plan, const Transcript& transcript, Run& run);

/// Checks that a twin saw the same bits.
void judge_twin(const ZeroPlan& plan, const Transcript& transcript, const Transcript& twin,
                Version version, Run& run);

/// Gives `run` the counts of each update of a one-hot model, for reports.
void show_updates(const ZeroPlan& plan, const Transcript& transcript, Run& run);

}  // namespace derail::props
