#pragma once

#include <cstddef>

#include "props/harness/run.h"

namespace derail::props::checkpoint {

/// Whether the faults that have struck, from number `first` on, excuse a call that fails: bounded
/// retries are not enough to get past them.
bool faults_excuse_failure(Run& run, std::size_t first);

}  // namespace derail::props::checkpoint
