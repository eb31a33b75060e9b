#pragma once

// Reading checkpoints of any layout in full, to see whether they are whole.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "model/checkpoint/foreign/file_checks.h"
#include "model/checkpoint/foreign/inventory.h"

namespace derail {

enum class Soundness : std::uint8_t {
  whole,
  /// Also a checkpoint that was never finished.
  damaged,
  /// It was pruned, or saved again, while it was read.
  gone,
  /// Its format is newer, or storage failed.
  unreadable,
};

struct Verified {
  Item item;
  Soundness soundness = Soundness::whole;
  FileChecks checks;
};

/// Adds the checksums, and perhaps the values, to what the inventory has found.
Verified verify_item(const Env& env, const Item& item, CheckDepth depth = CheckDepth::data);

struct Verification {
  std::vector<Verified> checkpoints;
  /// Leftovers, and what is only named like a checkpoint.
  std::vector<Item> passed_over;
  /// As in Inventory.
  std::vector<std::string> other_entries;
  /// What is wrong with the directory itself.
  std::vector<std::string> problems;
};

/// All checkpoints, or that of `step`. Changes nothing, and is safe beside a writer.
Verification verify_directory(const Env& env, const std::string& directory,
                              std::optional<Step> step = std::nullopt);

struct Resumable {
  /// Nothing if a resume would start afresh.
  std::optional<Step> step;
  /// Empty if the resume would get a whole checkpoint, or none.
  std::string problem;
};

/// Verifies the checkpoint that its own tool would resume from, which for most tools is the one
/// with the highest name, finished or not. A directory that does not exist has none.
Resumable check_resumable(const Env& env, const std::string& directory);

}  // namespace derail
