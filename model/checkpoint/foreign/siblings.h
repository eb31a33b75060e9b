#pragma once

// Most tools keep no list of a checkpoint's files, so only the other checkpoints of the run show
// that one is missing. A pure function of names and sizes.

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "model/checkpoint/foreign/layouts.h"

namespace derail {

struct Sibling {
  const Folder* folder = nullptr;
  /// As in Contents.
  std::optional<bool> has_all_ranks;
};

struct Lack {
  /// Names the file, and a sibling that has it. Empty if nothing is missing.
  std::string problem;
  /// It is a file that the tool writes at the end of a save.
  bool may_still_come = false;
};

/// What each of `series`, which is oldest first, lacks.
std::vector<Lack> compare_siblings(Origin layout, std::span<const Sibling> series);

/// Whether compare_siblings, or the checkpoint itself, knows when a save has a file of this name.
bool has_rule_for(Origin layout, const std::string& name);

}  // namespace derail
