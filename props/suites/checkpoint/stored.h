#pragma once

// The oracles' own reading of a model directory, from the documented format alone.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "model/checkpoint/checkpoint.h"
#include "model/env/storage.h"

namespace derail::props {

/// Tells the saves of a run apart. Each one stores its own in its dataloader state, under kSaveKey.
using SaveNumber = std::int64_t;
inline constexpr std::string_view kSaveKey = "save";

/// What an object store holds at the manifest's key of a save that is abandoned or being removed.
inline constexpr std::string_view kFence = "fenced\n";

/// How a manifest and a reader's answer name a save. Readers put saves in the order of these.
struct SaveName {
  std::int64_t sequence = 0;
  Step step = 0;
  std::uint64_t writer = 0;

  auto operator<=>(const SaveName&) const = default;
};

inline SaveName save_name_of(const CheckpointInfo& info) {
  return {info.sequence, info.step, info.writer};
}

/// A manifest and the files that it lists.
struct StoredCheckpoint {
  /// -1 if it cannot be read.
  SaveNumber save = -1;
  SaveName name;
  /// A hash of the manifest and of every file.
  std::uint64_t digest = 0;
  /// Of the manifest and of every file.
  std::vector<std::string> paths;
  /// Why it is not complete. Empty if it is.
  std::string flaw;
  /// None of its files is there.
  bool is_remnant = false;
};

/// The step of "model.ckpt-<step>", written with no leading zero.
std::optional<Step> step_in_name(std::string_view name);

/// The children of `directory`; none if it is missing.
std::vector<Entry> entries_of(Storage& storage, const std::string& directory);
/// Nothing if `path` is not a file.
std::optional<std::string> bytes_of(Storage& storage, const std::string& path);

/// A file that a manifest lists.
struct ListedFile {
  /// Under the checkpoint's directory.
  std::string path;
  std::uint64_t size_bytes = 0;
};

struct ParsedManifest {
  SaveName name;
  std::vector<ListedFile> files;
};

/// Remembers the manifests that it has parsed.
class StoredReader {
 public:
  /// One for each manifest in a checkpoint's directory.
  std::vector<StoredCheckpoint> read(Storage& storage, const std::string& directory);

 private:
  StoredCheckpoint read_one(Storage& storage, const std::string& directory,
                            const std::string& manifest_path, const std::string& manifest);

  std::map<std::uint64_t, std::optional<ParsedManifest>> manifests_;
};

}  // namespace derail::props
