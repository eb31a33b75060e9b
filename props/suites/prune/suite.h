#pragma once

#include "props/harness/suite.h"

namespace derail::props {

/// `derail ckpt prune` on the directories of other tools. See docs/suite-prune.md.
const Suite& prune_suite();

}  // namespace derail::props
