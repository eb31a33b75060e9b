#pragma once

// Finds out how the user's command starts its ranks.

#include <optional>
#include <string_view>

#include "sim/job/folders.h"
#include "sim/job/start/environment.h"
#include "sim/job/start/program.h"

namespace derail::props::job {

/// The words have their secrets, and a folder for each "{}".
struct TypedCommand {
  sim::job::Words words;
  /// The user's --nproc, or 0.
  int ranks = 0;
  /// What some jobs add to the command.
  std::vector<sim::job::Words> additions;
  sim::job::Surroundings surroundings;
  /// The user's --nodes, or 0.
  int machines = 0;
};

/// With `may_guess`, it spares a plain script the probe. Throws UsageError for a command that
/// cannot be taken, and Error.
sim::job::JobStart find_start(const TypedCommand& command, const sim::job::JobFolders& folders,
                              bool may_guess);

/// How an error begins that second_guess may be able to explain.
inline constexpr std::string_view kFailsWithoutFault = "the job fails with no fault injected: ";

/// After the first runs of a guess have ended in `error`: how the command really starts, if that is
/// the cause. Throws as find_start does.
std::optional<sim::job::JobStart> second_guess(const TypedCommand& command,
                                               const sim::job::JobFolders& folders,
                                               std::string_view error);

}  // namespace derail::props::job
