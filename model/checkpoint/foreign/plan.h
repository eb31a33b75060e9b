#pragma once

// Retention over a model directory of any layout. Each series is judged by itself.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "model/checkpoint/foreign/inventory.h"

namespace derail {

/// What shows that a checkpoint may take the place of an older one.
enum class Trust : std::uint8_t {
  /// It is complete, its data match every checksum that it has, and no tensor is seen to have NaN.
  contents,
  /// It is complete. No tensor is read.
  structure,
  /// It is well named. All go by step. Not safe beside a writer.
  names,
};

struct Decision {
  /// Empty if the policy no longer needs it.
  std::vector<std::string> kept_because;
  /// Its result for Plan::metric, if it has one. May be NaN.
  std::optional<double> score;
  /// Others go on the strength of it.
  bool is_relied_on = false;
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

  /// Whether it counts, and nothing keeps it.
  bool expires(const Item& item) const;
};

/// Changes nothing. Sets Plan::error if it is in doubt. Throws UsageError for a bad policy, or a
/// metric that no result has.
Plan plan_retention(const Env& env, const std::string& directory, const RetentionPolicy& policy,
                    Trust trust);

}  // namespace derail
