#pragma once

// What each tool writes, after the directories in fixtures/checkpoints.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "props/suites/prune/workload.h"

namespace derail::props::prune {

/// Damage to a file that no reader could tell from a sound save. docs/suite-prune.md lists each.
enum class BlindSpot : std::uint8_t {
  none,
  /// A run need not have it, so it is missed only where an earlier checkpoint has it.
  optional,
  /// Two in a row without it look like a run that went on with fewer ranks.
  last_rank,
  /// As `optional`, since early versions do not write it. Its bytes mean nothing.
  marker,
  /// Only a compressed index gives its name and size.
  opaque,
  /// The script's own. Its loss shows, but a prune may take the checkpoint for a sound one of
  /// another sort unless all the others have it.
  own,
};

struct SavedFile {
  /// From the checkpoint. Empty if that is a single file.
  std::string name;
  std::string bytes;
  BlindSpot blind_spot = BlindSpot::none;

  bool has_checksum() const { return bytes.starts_with("PK"); }
};

/// A file in the model directory that names the checkpoint to resume from.
struct PointerFile {
  std::string name;
  std::string text;
};

inline constexpr const char* kTrainersMark = "checkpoint-is-incomplete.txt";

bool is_trainer(Tool tool);
bool can_save_weights_only(Tool tool);

std::string checkpoint_name_of(Tool tool, Step step);
/// Undamaged, in the order in which they are written.
std::vector<SavedFile> files_of(const Workload& workload, const Save& save);
std::optional<PointerFile> pointer_to(Tool tool, Step step);

}  // namespace derail::props::prune
