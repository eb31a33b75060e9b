#pragma once

// Whether states that pass say anything about the program.

#include <string>

#include "model/env/error.h"
#include "props/tools/crash/defect.h"

namespace derail::props::crash {

/// The run is fit to be tested, but not by this check.
class UnfitCheck : public UsageError {
 public:
  using UsageError::UsageError;
};

/// Throws UsageError unless the program changed something under its directory.
void require_changes(const sim::RecordedRun& run);

/// Throws UnfitCheck if no state has passed. The final state has been checked.
void require_a_pass(Trials& trials);

/// For when the search is over. Throws UnfitCheck if nothing failed, and the check neither opened a
/// file that the program changed nor fails when they are all destroyed. Withholds the verdict if it
/// read through a symlink to a save that was not recorded, or looked for announcements and found
/// none.
void require_check_sees_the_save(Trials& trials, Findings& findings);

}  // namespace derail::props::crash
