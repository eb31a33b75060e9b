#pragma once

// What a model directory holds, whichever tool wrote it. This is the one place that says whether a
// checkpoint is complete; verify.h adds the checksums.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "model/checkpoint/directory.h"
#include "model/checkpoint/foreign/needs.h"

namespace derail {

enum class Condition : std::uint8_t {
  complete,
  incomplete,    ///< Another tool's, which is being written or was never finished.
  damaged,       ///< It was finished, but a file is missing, cut or not what was saved.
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
  /// Its files and what they say, unless it is ours.
  Folder folder;
  Contents contents;

  bool is_complete() const { return condition == Condition::complete; }
  /// Whether it is a checkpoint at all, complete or not.
  bool is_well_named() const { return condition <= Condition::newer_format; }
  /// Items of one layout and series are saves of one run.
  std::string series() const;
};

/// A file in which a tool notes the checkpoint to resume from.
struct Pointer {
  std::string_view file;
  std::string text;

  bool names(const Item& item) const;
  bool is_read_by(Origin layout) const;
};

struct Inventory {
  std::string directory;
  /// In order of step, then name.
  std::vector<Item> items;
  std::vector<Pointer> pointers;
  /// The names of all else, in order. That of a directory ends in '/'.
  std::vector<std::string> other_entries;

  /// Those that have a well-named item, in the order of Origin.
  std::vector<Origin> layouts() const;
};

/// `directory` is a model directory, or one checkpoint. Accelerate and Lightning save to a folder
/// "checkpoints" in the one that they are given, and that is found too. Reads no tensor. Throws
/// UsageError if it does not exist.
Inventory take_inventory(const Env& env, const std::string& directory);

/// The files of any item, ours too.
Folder files_of(Storage& storage, const Item& item);

}  // namespace derail
