#pragma once

// How each tool names its checkpoints, and when one looks complete. docs/ckpt.md has the table.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "model/checkpoint/checkpoint.h"
#include "model/checkpoint/foreign/folder.h"

namespace derail {

enum class Origin : std::uint8_t { derail, tzrec, torchtitan, huggingface, deepspeed, orbax };

std::string_view to_string(Origin layout);

inline constexpr std::string_view kDeepSpeedLatestFile = "latest";
inline constexpr const char* kTrainerStateFile = "trainer_state.json";

struct NameMatch {
  /// Never Origin::derail, which has tzrec's names and is known by its manifest.
  Origin layout = Origin::tzrec;
  /// Nothing for a name that only starts like a checkpoint's.
  std::optional<Step> step;
  /// The name that its tool gives a save in progress.
  bool temporary = false;
};

std::optional<NameMatch> match_name(std::string_view name);

/// Whether a folder has any of Orbax's files. Its name, a bare number, proves nothing.
bool looks_like_orbax(const Folder& folder);

/// Why the checkpoint does not look complete, naming the file. Empty if it does. `previous` is the
/// last complete one before it, if any. Reads little.
std::string why_incomplete(Storage& storage, Origin layout, const Folder& folder,
                           const Folder* previous);

/// The files without which it does not look complete.
std::vector<std::string> completion_marks(const Folder& folder);

/// Calls `check`, and returns what it found wrong with a file. Storage that fails is no fault of
/// the file, so that error passes.
template <typename Check>
std::string problem_of(const Check& check) {
  try {
    check();
  } catch (const StorageError& error) {
    if (error.code() != StorageCode::not_found && error.code() != StorageCode::wrong_kind) throw;
    return error.what();
  } catch (const Error& error) {
    return error.what();
  }
  return {};
}

}  // namespace derail
