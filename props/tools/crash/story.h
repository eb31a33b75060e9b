#pragma once

// Diagnoses in words.

#include <string>

#include "props/tools/crash/diagnose.h"
#include "props/tools/crash/finding.h"

namespace derail::props::crash {

/// Such as "renames a.tmp to a".
std::string describe(const sim::RecordedRun& run, const sim::Step& step);

/// All but the evidence. `announces` is the verb for a line of the run's output, as "prints".
Finding explain(const sim::RecordedRun& run, const Group& group, std::string_view announces);

/// A path made fit for one line of a message.
std::string shown(std::string_view path);

}  // namespace derail::props::crash
