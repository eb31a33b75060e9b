#pragma once

// Reads the user's code, for the HTML page to show.

#include <string>

#include "sim/job/place.h"

namespace derail::props::job {

/// The text of `file`, which is named as in a story, with no secret that is written in it. Empty
/// for a library's file, and for one that is huge or cannot be read.
std::string users_source(const std::string& file, const sim::job::CodeFolders& folders);

}  // namespace derail::props::job
