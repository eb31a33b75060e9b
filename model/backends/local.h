#pragma once

// The seam for one real process.

#include "model/env/collectives.h"
#include "model/env/log.h"
#include "model/env/tasks.h"

namespace derail {

/// std::thread, std::mutex and the steady clock.
Tasks& thread_tasks();

/// Writes each message as a line on stderr.
Log& stderr_log();

/// A group of one rank.
Peers& no_peers();

}  // namespace derail
