#pragma once

// What `derail run` says of the files that a job writes, and of those that it finds.

#include <string>

#include "props/cli/command.h"
#include "props/tools/run/reference.h"

namespace derail::cli {

/// Adds "Files" to the text, and `files` to the JSON.
void describe_job_files(const props::job::Reference& reference, Result& result);

/// For a job that ends well and has not trained.
std::string why_no_update(const props::job::Reference& reference);

}  // namespace derail::cli
