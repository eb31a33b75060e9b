#pragma once

// Just enough of the zip format to check what torch.save writes.

#include <cstdint>
#include <string>
#include <vector>

#include "model/env/storage.h"

namespace derail {

struct ZipMember {
  std::string name;
  /// Of its local header, from the start of the file.
  std::uint64_t header_offset = 0;
  std::uint64_t stored_bytes = 0;
  std::uint32_t crc = 0;
  bool compressed = false;
};

/// The members of the archives that fill the file, one after another: torch.save writes one, and
/// torch.distributed.checkpoint one for each tensor. Throws Error, naming `path`, unless all are
/// whole.
std::vector<ZipMember> read_zip_members(Reader& reader, const std::string& path);

/// Throws Error if the member's bytes do not have its CRC-32. Returns false, having read nothing,
/// for a member that is compressed or was saved without one.
bool check_zip_member(Reader& reader, const ZipMember& member, const std::string& path);

/// The member's bytes, as they are stored.
std::string read_zip_member(Reader& reader, const ZipMember& member, const std::string& path);

}  // namespace derail
