#pragma once

// Scripts, plugins and new versions of a tool save files that no rule here knows, and people add
// files afterwards. To lack one is no proof of damage, but is doubt enough for a prune. A file's
// *kind* is its path, whatever the numbers in it. Pure functions of names and sizes.

#include <span>
#include <string>
#include <vector>

#include "model/checkpoint/foreign/inventory.h"

namespace derail {

/// A kind of file that only some checkpoints of a series have.
struct UnevenKind {
  /// The name of such a file in the last of them.
  std::string example;
  /// It stands for such files that are not empty.
  bool has_bytes = false;
  /// Indices into the series, in order.
  std::vector<std::size_t> holders;
  /// The others, if at least half of their siblings are holders. Otherwise none.
  std::vector<std::size_t> lackers;
};

/// `series` is oldest first. Of kinds that have the same holders, it gives one.
std::vector<UnevenKind> uneven_kinds(std::span<Item* const> series);

}  // namespace derail
