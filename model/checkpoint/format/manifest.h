#pragma once

// The commit record. docs/checkpoint-format.md specifies it.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "model/checkpoint/checkpoint.h"

namespace derail {

class JsonView;

inline constexpr std::int64_t kFormatVersion = 1;
inline constexpr std::uint64_t kMaxManifestBytes = 256 << 20;
inline constexpr std::uint64_t kMaxBlockBytes = 64 << 20;
/// The first line ends within this many bytes.
inline constexpr std::size_t kManifestHeadBytes = 512;

/// An intact manifest of a later format version.
class NewerFormat : public UsageError {
 public:
  using UsageError::UsageError;
};

struct FileRecord {
  std::string name;
  std::uint64_t size_bytes = 0;
  /// One for each block.
  std::vector<std::uint64_t> checksums;
  /// An attempt to put it timed out, and may land after the checkpoint has been removed.
  bool may_land_late = false;
};

struct Manifest {
  /// All but `path`. This is the *head*, or first line, which is enough to order checkpoints.
  CheckpointInfo info;
  std::uint64_t block_bytes = 0;
  /// In order of name.
  std::vector<FileRecord> files;
};

std::string encode_head(const CheckpointInfo& info);
/// Takes the first bytes of a manifest, and cannot tell whether they are intact.
std::optional<CheckpointInfo> decode_head(std::string_view bytes);

std::string encode_manifest(const Manifest& manifest);
/// Throws CheckpointDamaged or NewerFormat, naming `path`.
Manifest decode_manifest(std::string_view text, const std::string& path);

/// A JSON array.
std::string encode_files(const std::vector<FileRecord>& files);
std::vector<FileRecord> decode_files(const JsonView& list, std::uint64_t block_bytes);

std::string encode_dataloader_state(const DataloaderState& state);
DataloaderState decode_dataloader_state(const JsonView& object);

/// Ends the JSON object that `members` opens, with a checksum of all that comes before.
std::string seal(std::string members);
bool is_sealed(std::string_view text);

}  // namespace derail
