#pragma once

#include "props/harness/suite.h"

namespace derail::props {

/// The engine and the checkpoint manager together, with real tensors through simulated storage. See
/// docs/suite-train.md.
const Suite& train_suite();

}  // namespace derail::props
