#pragma once

// Just enough of the zip format to check what torch.save writes.

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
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

/// Whether it is the one that says what the others of its archive hold. It comes before them.
inline bool is_torch_pickle(const ZipMember& member) { return member.name.ends_with("data.pkl"); }

/// The members of the archives that fill the file, one after another: torch.save writes one, and
/// torch.distributed.checkpoint one for each tensor. Throws Error, naming `path`, unless all are
/// whole.
std::vector<ZipMember> read_zip_members(Reader& reader, const std::string& path);

/// Throws Error if the member's bytes do not have its CRC-32. Returns false for a member that is
/// compressed or was saved without one. Unless it is compressed, `visit` gets its bytes, in pieces
/// that split no number.
bool check_zip_member(Reader& reader, const ZipMember& member, const std::string& path,
                      const std::function<void(std::string_view)>& visit = {});

/// The member's bytes, as they are stored.
std::string read_zip_member(Reader& reader, const ZipMember& member, const std::string& path);

}  // namespace derail
