#pragma once

// What the names in a step's directory say, on either kind of storage and from any release.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "model/checkpoint/format/manifest.h"
#include "model/checkpoint/format/names.h"
#include "model/checkpoint/store/retrying_storage.h"

namespace derail {

enum class ManifestState : std::uint8_t {
  absent,
  fence,     ///< It has the size of one.
  replaced,  ///< A later save was renamed over it.
  named,     ///< It has the save's own name.
  plain,     ///< It is "manifest.json".
};

struct SaveNames {
  ManifestState manifest = ManifestState::absent;
  bool has_data = false;
  bool has_notice = false;

  bool has_manifest() const { return manifest >= ManifestState::named; }
  bool operator==(const SaveNames&) const = default;
};

struct StepNames {
  std::map<SaveId, SaveNames> saves;
  /// A "manifest.json" that does not say whose it is, and so could be any save's.
  bool has_unreadable_manifest = false;
  std::map<std::string, EntryKind> others;

  SaveNames of(const SaveId& save) const;
  /// The latest that has a manifest.
  std::optional<SaveId> latest() const;
  /// The name of the manifest of `save`, or with none that of the unreadable one.
  std::string manifest_of(const std::optional<SaveId>& save) const;
  bool operator==(const StepNames&) const = default;
};

/// Finds out whose "manifest.json" is, if that is among `names.others`. Version 1 of the format
/// first gave that name to every manifest on a file system.
void read_plain_manifest(RetryingStorage& handle, const std::string& directory, Step step,
                         StepNames& names);

struct FilePart {
  std::uint64_t file_bytes = 0;
  std::string bytes;
};

/// Nothing if the file is out of reach.
std::optional<FilePart> read_start(RetryingStorage& handle, const std::string& path,
                                   std::uint64_t most_bytes);

/// Unverified. Nothing if there is no manifest that can be read.
std::optional<CheckpointInfo> read_head_at(RetryingStorage& handle,
                                           const std::string& manifest_path);

}  // namespace derail
