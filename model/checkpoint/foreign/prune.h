#pragma once

#include <string>

#include "model/checkpoint/foreign/plan.h"

namespace derail {

/// Removes what plan_retention does not keep, unless that is in doubt. It first makes durable what
/// it does keep, and hides each checkpoint durably before it deletes a byte of it.
Plan prune_any_layout(const Env& env, const std::string& directory, const RetentionPolicy& policy,
                      Trust trust, PruneMode mode);

}  // namespace derail
