#pragma once

// Whole reads and writes, and paths, on top of Storage.

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "model/env/storage.h"

namespace derail {

std::string join_path(std::string_view directory, std::string_view name);
/// "." for a bare name, "/" for a name in the root.
std::string parent_path(std::string_view path);
std::string base_name(std::string_view path);

void write_all(Writer& writer, std::string_view bytes);
/// Fills `into`, and returns less than its size only at the end of the file.
std::size_t read_fully(Reader& reader, std::uint64_t offset, std::span<char> into);

/// Throws Error, before reading, if the file is larger than `limit_bytes`.
std::string read_file(Storage& storage, const std::string& path, std::uint64_t limit_bytes);
/// Creates, writes, syncs and closes. On a file system the name is not yet durable.
void write_file(Storage& storage, const std::string& path, std::string_view bytes);

}  // namespace derail
