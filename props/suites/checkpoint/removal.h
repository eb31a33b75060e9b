#pragma once

#include "props/suites/checkpoint/history.h"

namespace derail::props {

/// Checks that retention allowed the deletion of `removed`, which is the latest change in
/// `history`. A pass sees the directory and the eval file at moments of its own choosing, so it is
/// enough that some state of each, since `pass_began`, allowed it.
void check_removal(Run& run, History& history, const RetentionPolicy& policy, const Commit& removed,
                   Moment pass_began, bool eval_lines_dropped);

}  // namespace derail::props
