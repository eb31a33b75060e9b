#pragma once

#include "props/harness/suite.h"

namespace derail::props {

/// The checkpoint manager under faults, crashes and neighbours. See docs/suite-checkpoint.md.
const Suite& checkpoint_suite();

/// For a guided search: the calls that raced on a checkpoint, and mutants that strike near them.
const Guide& checkpoint_guide();

/// Small scenarios of saves, prunes, pins and closes, with no faults of their own.
Enumeration checkpoint_enumeration();
std::vector<Scenario> checkpoint_races();

}  // namespace derail::props
