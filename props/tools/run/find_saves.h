#pragma once

// Finds out what a job's saves are, by stopping it after it has written something, starting it
// again, and watching which files it loads and where its weights then are.

#include <functional>
#include <set>
#include <string>
#include <vector>

#include "props/tools/run/reference.h"
#include "props/tools/run/resume_point.h"

namespace derail::props::job {

/// Plays two jobs, of which the first is stopped once it has written after this many updates. The
/// second gets the resume arguments, with `{latest}` as Reference::saves then has it.
using TryRestart = std::function<std::vector<PlayedJob>(std::int64_t after_update)>;

/// Whether an uninterrupted run writes anything in mid-run that could be a save.
bool has_possible_save(const Reference& reference);

/// Fills in all that `reference` says of saves and restarts. `patterns_of_other_run` has the
/// name_pattern of all that another uninterrupted run left, and so shows which names are random.
void find_saves(Reference& reference, const std::set<std::string>& patterns_of_other_run,
                const ResumeArguments& arguments, const TryRestart& try_restart);

}  // namespace derail::props::job
