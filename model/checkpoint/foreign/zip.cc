#include "model/checkpoint/foreign/zip.h"

#include <fmt/format.h>
#include <zlib.h>

#include <algorithm>

#include "model/env/files.h"
#include "model/text/words.h"

namespace derail {
namespace {

constexpr std::uint64_t kLocalHeaderBytes = 30;
constexpr std::uint64_t kCentralHeaderBytes = 46;
constexpr std::uint64_t kEndBytes = 22;
constexpr std::uint64_t kEnd64Bytes = 56;
constexpr std::uint64_t kLocator64Bytes = 20;
constexpr std::uint64_t kMaxDirectoryBytes = 64 << 20;
constexpr std::uint64_t kChunkBytes = 4 << 20;
/// In a field of four bytes: the value is in the zip64 record instead.
constexpr std::uint64_t kElsewhere = 0xffffffff;

[[noreturn]] void fail(const std::string& path, std::string_view cause) {
  throw Error(fmt::format("{}: it is not a whole zip file: {}", path, cause));
}

/// A little-endian number, of which bytes past the end count as 0.
std::uint64_t field(std::string_view bytes, std::size_t offset, std::size_t size) {
  std::uint64_t value = 0;
  if (offset < bytes.size()) bytes.copy(reinterpret_cast<char*>(&value), size, offset);
  return value;
}

std::string read_range(Reader& reader, std::uint64_t offset, std::uint64_t size,
                       const std::string& path) {
  if (offset > reader.size() || size > reader.size() - offset) fail(path, "it points past its end");
  std::string bytes(size, '\0');
  if (read_fully(reader, offset, bytes) != size) fail(path, "it shrank while it was read");
  return bytes;
}

struct Archive {
  std::uint64_t start = 0;
  std::string directory;
};

Archive archive_ending_at(Reader& reader, std::uint64_t end, const std::string& path) {
  const std::uint64_t tail_bytes = std::min(end, kEnd64Bytes + kLocator64Bytes + kEndBytes);
  const std::string tail = read_range(reader, end - tail_bytes, tail_bytes, path);
  const std::string_view record =
      std::string_view(tail).substr(tail_bytes - std::min(tail_bytes, kEndBytes));
  if (record.size() < kEndBytes || !record.starts_with("PK\5\6")) {
    fail(path, fmt::format("no archive ends at byte {}", end));
  }
  const bool wide = tail.starts_with("PK\6\6");
  const std::uint64_t size = wide ? field(tail, 40, 8) : field(record, 12, 4);
  const std::uint64_t offset = wide ? field(tail, 48, 8) : field(record, 16, 4);
  const std::uint64_t directory_end = end - (wide ? tail_bytes : kEndBytes);
  if (size > std::min(directory_end, kMaxDirectoryBytes) || offset > directory_end - size) {
    fail(path, "its directory has an impossible size or place");
  }
  return {directory_end - size - offset, read_range(reader, directory_end - size, size, path)};
}

ZipMember parse_member(std::string_view& directory, const std::string& path) {
  const std::uint64_t name_bytes = field(directory, 28, 2);
  const std::uint64_t extra_bytes = field(directory, 30, 2);
  const std::uint64_t size =
      kCentralHeaderBytes + name_bytes + extra_bytes + field(directory, 32, 2);
  if (!directory.starts_with("PK\1\2") || size > directory.size()) {
    fail(path, "its directory is damaged");
  }
  ZipMember member{.name = std::string(directory.substr(kCentralHeaderBytes, name_bytes)),
                   .header_offset = field(directory, 42, 4),
                   .stored_bytes = field(directory, 20, 4),
                   .crc = static_cast<std::uint32_t>(field(directory, 16, 4)),
                   .compressed = field(directory, 10, 2) != 0};
  std::uint64_t plain_bytes = field(directory, 24, 4);
  const std::string_view extra = directory.substr(kCentralHeaderBytes + name_bytes, extra_bytes);
  for (std::size_t at = 0; at < extra.size(); at += 4 + field(extra, at + 2, 2)) {
    if (field(extra, at, 2) != 1) continue;
    std::size_t next = at + 4;
    for (std::uint64_t* value : {&plain_bytes, &member.stored_bytes, &member.header_offset}) {
      if (*value != kElsewhere) continue;
      *value = field(extra, next, 8);
      next += 8;
    }
  }
  directory.remove_prefix(size);
  return member;
}

std::uint64_t data_offset(Reader& reader, const ZipMember& member, const std::string& path) {
  const std::string header = read_range(reader, member.header_offset, kLocalHeaderBytes, path);
  if (!header.starts_with("PK\3\4")) {
    fail(path, fmt::format("the header of {} is damaged", shortened(member.name)));
  }
  return member.header_offset + kLocalHeaderBytes + field(header, 26, 2) + field(header, 28, 2);
}

}  // namespace

std::vector<ZipMember> read_zip_members(Reader& reader, const std::string& path) {
  if (reader.size() == 0) fail(path, "it is empty");
  std::vector<ZipMember> members;
  for (std::uint64_t end = reader.size(); end > 0;) {
    const Archive archive = archive_ending_at(reader, end, path);
    // Members that overlap could make a small file take hours to check.
    std::uint64_t room = end - archive.start;
    for (std::string_view rest = archive.directory; !rest.empty();) {
      ZipMember& member = members.emplace_back(parse_member(rest, path));
      if (member.stored_bytes > room || member.header_offset >= end - archive.start) {
        fail(path, fmt::format("{} does not fit in it", shortened(member.name)));
      }
      room -= member.stored_bytes;
      member.header_offset += archive.start;
    }
    end = archive.start;
  }
  return members;
}

bool check_zip_member(Reader& reader, const ZipMember& member, const std::string& path,
                      const std::function<void(std::string_view)>& visit) {
  if (member.compressed || (member.crc == 0 && !visit)) return false;
  const std::uint64_t start = data_offset(reader, member, path);
  uLong crc = 0;
  for (std::uint64_t done = 0; done < member.stored_bytes; done += kChunkBytes) {
    const std::uint64_t count = std::min(kChunkBytes, member.stored_bytes - done);
    const std::string bytes = read_range(reader, start + done, count, path);
    crc = crc32_z(crc, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
    if (visit) visit(bytes);
  }
  if (member.crc == 0) return false;
  if (crc != member.crc) {
    throw Error(
        fmt::format("{}: the bytes of {} do not match their CRC-32", path, shortened(member.name)));
  }
  return true;
}

std::string read_zip_member(Reader& reader, const ZipMember& member, const std::string& path) {
  return read_range(reader, data_offset(reader, member, path), member.stored_bytes, path);
}

}  // namespace derail
