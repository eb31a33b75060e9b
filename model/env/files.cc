#include "model/env/files.h"

#include <fmt/format.h>

namespace derail {
namespace {

std::string_view without_trailing_slashes(std::string_view path) {
  while (path.size() > 1 && path.back() == '/') path.remove_suffix(1);
  return path;
}

}  // namespace

std::string join_path(std::string_view directory, std::string_view name) {
  std::string path(directory);
  if (!path.empty() && path.back() != '/') path += '/';
  return path.append(name);
}

std::string parent_path(std::string_view path) {
  path = without_trailing_slashes(path);
  const auto slash = path.rfind('/');
  if (slash == std::string_view::npos) return ".";
  return std::string(without_trailing_slashes(path.substr(0, slash + 1)));
}

std::string base_name(std::string_view path) {
  path = without_trailing_slashes(path);
  return std::string(path.substr(path.rfind('/') + 1));
}

void write_all(Writer& writer, std::string_view bytes) {
  while (!bytes.empty()) bytes.remove_prefix(writer.write(bytes));
}

std::size_t read_fully(Reader& reader, std::uint64_t offset, std::span<char> into) {
  std::size_t done = 0;
  while (done < into.size()) {
    const std::size_t count = reader.read_at(offset + done, into.subspan(done));
    if (count == 0) break;
    done += count;
  }
  return done;
}

std::string read_file(Storage& storage, const std::string& path, std::uint64_t limit_bytes) {
  const auto reader = storage.open(path);
  if (reader->size() > limit_bytes) {
    throw Error(fmt::format("{}: it has {} bytes, and the limit for this kind of file is {}", path,
                            reader->size(), limit_bytes));
  }
  std::string bytes(reader->size(), '\0');
  bytes.resize(read_fully(*reader, 0, bytes));
  return bytes;
}

void write_file(Storage& storage, const std::string& path, std::string_view bytes) {
  const auto writer = storage.create(path);
  write_all(*writer, bytes);
  writer->sync();
  writer->close();
}

}  // namespace derail
