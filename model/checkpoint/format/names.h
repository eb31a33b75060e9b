#pragma once

// Every name that the manager gives to anything. docs/checkpoint-format.md specifies them.

#include <compare>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "model/checkpoint/checkpoint.h"

namespace derail {

inline constexpr std::string_view kCheckpointPrefix = "model.ckpt-";
/// In the model directory. It changes before any checkpoint is retired.
inline constexpr std::string_view kGenerationName = ".derail-generation";
/// On an object store, what takes the place of a manifest that must not come, or come back.
inline constexpr std::string_view kFence = "fenced\n";
inline constexpr std::string_view kDataloaderFileName = "dataloader_state.json";
inline constexpr std::int64_t kMaxSequence = std::int64_t{1} << 60;
/// Two jobs' saves can overlap, so the last commit may not know the highest step. One of the last
/// this many does, or the checkpoint of that step is still there.
inline constexpr std::ptrdiff_t kLatestCommits = 4;

/// One attempt to save a step. Ordered as commits are: two jobs can tie on the sequence number.
struct SaveId {
  std::int64_t sequence = 0;
  Step step = 0;
  std::uint64_t writer = 0;

  auto operator<=>(const SaveId&) const = default;
};

inline SaveId id_of(const CheckpointInfo& info) { return {info.sequence, info.step, info.writer}; }

/// Sixteen lower-case digits, and nothing else.
std::optional<std::uint64_t> parse_hex(std::string_view text);

/// "save-<sequence>-<writer>": the folder of a save's files, in the checkpoint's directory.
std::string folder_name(const SaveId& save);
std::optional<SaveId> parse_folder_name(std::string_view name, Step step);

/// "manifest-<sequence>-<writer>.json". It sorts before the folder, so a listing of keys that shows
/// it was made after all the files had been put.
std::string manifest_name(const SaveId& save);
std::optional<SaveId> parse_manifest_name(std::string_view name, Step step);

/// "pruning-<sequence>-<writer>": on an object store, a pass's notice that it may remove the save.
std::string notice_name(const SaveId& save);
std::optional<SaveId> parse_notice_name(std::string_view name, Step step);

enum class LeftoverKind : std::uint8_t {
  saving,      ///< A save that could still commit.
  fenced,      ///< A save that cannot.
  superseded,  ///< A save that has committed, and no longer counts.
  retired,     ///< One whose manifest a pass has taken away.
  pruning,     ///< A bin of checkpoints. Earlier releases made these.
  trash,       ///< A bin that only waits to be deleted.
};

struct Leftover {
  LeftoverKind kind = LeftoverKind::saving;
  /// For a bin, `step` is -1, and the rest only makes its name unique.
  SaveId save;

  bool is_bin() const { return kind >= LeftoverKind::pruning; }
  bool operator==(const Leftover&) const = default;
};

/// Its name in a model directory on a file system, which starts with ".derail-".
std::string leftover_name(const Leftover& leftover);
std::optional<Leftover> parse_leftover_name(std::string_view name);

/// Whether a rank may give this name to a file.
bool is_file_name(std::string_view name);

}  // namespace derail
