#pragma once

// Retention over a model directory of any layout. Each layout is a series of its own.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "model/checkpoint/foreign/inventory.h"

namespace derail {

enum class Trust : std::uint8_t {
  contents,
  /// Every well-named directory counts as complete, and all go by step. Not safe beside a writer.
  names,
};

struct Decision {
  /// Empty if the policy no longer needs it.
  std::vector<std::string> kept_because;
  /// Its result for Plan::metric, if it has one. May be NaN.
  std::optional<double> score;
};

struct Plan {
  Inventory inventory;
  /// By name, for each item that counts as complete.
  std::map<std::string, Decision> decisions;
  /// Empty if there is none.
  std::string metric;
  std::vector<std::string> warnings;
  /// The names that a prune removed, or in a dry run would remove.
  std::vector<std::string> removed;
  /// Why a prune stopped or left work undone.
  std::string error;
};

/// Changes nothing. Throws UsageError for a bad policy, or a metric that no result has.
Plan plan_retention(const Env& env, const std::string& directory, const RetentionPolicy& policy,
                    Trust trust);

/// Removes what the plan does not keep. It first makes durable what it does keep, and hides each
/// checkpoint durably before it deletes a byte of it.
Plan prune_any_layout(const Env& env, const std::string& directory, const RetentionPolicy& policy,
                      Trust trust, PruneMode mode);

}  // namespace derail
