#pragma once

// What a model directory holds, whichever tool wrote it.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "model/checkpoint/directory.h"
#include "model/checkpoint/foreign/layouts.h"

namespace derail {

enum class Condition : std::uint8_t {
  complete,
  incomplete,    ///< Another tool's, which is being written or was never finished.
  damaged,       ///< Ours, with a file that does not match the manifest.
  newer_format,  ///< Ours, from a later version.
  leftover,      ///< Of a save or a prune that has not finished, and may never.
  ignored,       ///< Only named like a checkpoint.
};

std::string_view to_string(Condition condition);

struct Item {
  std::string name;
  Origin layout = Origin::derail;
  Condition condition = Condition::ignored;
  /// `path` is always set, and `step` is -1 if there is none.
  CheckpointInfo info;
  /// Why it is not complete.
  std::string problem;
  /// Its files, unless it is ours.
  Folder folder;

  bool is_complete() const { return condition == Condition::complete; }
  /// Whether it is a directory with the exact name of a checkpoint.
  bool is_well_named() const { return condition <= Condition::newer_format; }
};

struct Inventory {
  std::string directory;
  /// In order of step, then name.
  std::vector<Item> items;
  /// What DeepSpeed's `latest` file says, if there is one.
  std::optional<std::string> deepspeed_latest;

  /// The complete items of a layout, oldest first: ours by commit, and others by step.
  std::vector<const Item*> series(Origin layout) const;
  /// Those that have a well-named item, in the order of Origin.
  std::vector<Origin> layouts() const;
};

/// `directory` is a model directory, or one checkpoint. Throws UsageError if it does not exist.
Inventory take_inventory(const Env& env, const std::string& directory);

/// The item for one entry of the survey of our own checkpoints.
Item item_of(const SurveyEntry& entry);

}  // namespace derail
