#pragma once

// Before a program changes one of the user's files, that file is copied into a layer, and the call
// is led there. So each function here turns the layers into a state that looks the same to the
// program, but in which the kernel can make the call on copies alone, with its own errors.

#include <cstdint>
#include <optional>

#include "sim/process/file_view.h"

namespace derail::sim {

/// Of what one call needs copied.
inline constexpr std::uint64_t kMaxCopiedBytes = 1 << 30;
inline constexpr std::uint64_t kMaxCopiedEntries = 20'000;

/// Nothing if the call is to be made, on Found::real. Otherwise it is over, with this errno or 0.
using EarlyResult = std::optional<int>;

enum class Change : std::uint8_t { attributes, bytes, truncation };

// These throw Error if the copy is too large, or cannot be made.

/// For open, truncate, chmod and the like, and for the source of a hard link.
EarlyResult prepare_change(Found& found, Change change);
/// For a call that makes a new name.
EarlyResult prepare_creation(Found& found);
EarlyResult prepare_unlink(Found& found);
EarlyResult prepare_rmdir(FileView& view, Found& found);
/// `flags` are RENAME_*.
EarlyResult prepare_rename(FileView& view, Found& from, Found& to, std::uint64_t flags);

}  // namespace derail::sim
