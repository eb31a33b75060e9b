#pragma once

#include "props/suites/checkpoint/history.h"

namespace derail::props {

/// Checks that retention allowed the deletion of `removed`, which is the latest change in
/// `history`. A pass sees the directory and then the eval file, at moments of its own choosing. So
/// it is enough that some state of the directory since `pass_began` allowed it, with an eval file
/// that is at least as new.
void check_removal(Run& run, History& history, const RetentionPolicy& policy, const Commit& removed,
                   Moment pass_began, bool misses_dropped_lines);

}  // namespace derail::props
