#pragma once

// A short cut for manifests that are laid out exactly as encode_manifest writes them, since a pass
// may read thousands. It gives nothing for any other text, valid or not: the JSON reader then
// decides, and words the error.

#include <cstdint>
#include <optional>
#include <string_view>

#include "model/checkpoint/format/manifest.h"

namespace derail {

inline constexpr std::int64_t kMaxCheckpointBytes = std::int64_t{1} << 56;
inline constexpr std::size_t kChecksumDigits = 16;

/// Does not look at the final checksum.
std::optional<Manifest> scan_manifest(std::string_view text);

}  // namespace derail
