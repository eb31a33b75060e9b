#include "props/suites/prune/formats.h"

#include <fmt/format.h>
#include <zlib.h>

namespace derail::props::prune {
namespace {

std::string little_endian(std::uint64_t value, std::size_t size_bytes) {
  std::string bytes;
  for (; bytes.size() < size_bytes; value >>= 8) bytes += static_cast<char>(value & 0xff);
  return bytes;
}

std::string pickled_text(const std::string& text) {
  return 'X' + little_endian(text.size(), 4) + text;
}

/// With no compression, and every field that a reader does not need at zero.
std::string zipped(const std::vector<std::pair<std::string, std::string>>& members) {
  std::string body;
  std::string directory;
  for (const auto& [name, bytes] : members) {
    const uLong crc = crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
    const std::string size = little_endian(bytes.size(), 4);
    const std::string fields =
        fmt::format("{}{}{}{}{}", little_endian(0, 10), little_endian(crc, 4), size, size,
                    little_endian(name.size(), 4));
    directory += fmt::format("PK\1\2{}{}{}{}{}", little_endian(0, 2), fields, little_endian(0, 10),
                             little_endian(body.size(), 4), name);
    body += fmt::format("PK\3\4{}{}{}", fields, name, bytes);
  }
  const std::string count = little_endian(members.size(), 2);
  return fmt::format("{}{}PK\5\6{}{}{}{}{}", body, directory, little_endian(0, 4), count, count,
                     little_endian(directory.size(), 4), little_endian(body.size(), 6));
}

}  // namespace

std::string pickled(const PickleItems& items) {
  std::string bytes = "\x80\x02}(";
  for (const auto& [key, value] : items) {
    bytes += pickled_text(key);
    if (const auto* number = std::get_if<std::int64_t>(&value)) {
      bytes += 'J' + little_endian(*number, 4);
    } else if (const auto* text = std::get_if<std::string>(&value)) {
      bytes += pickled_text(*text);
    } else {
      bytes += 'N';
    }
  }
  return bytes + "u.";
}

std::string torch_file(const PickleItems& items) {
  return zipped({{"a/data.pkl", pickled(items)}, {"a/data/0", std::string(kTensorBytes)}});
}

std::string safetensors_file() {
  const std::string header = fmt::format(
      R"({{"w":{{"dtype":"U8","shape":[{0}],"data_offsets":[0,{0}]}}}})", kTensorBytes.size());
  return fmt::format("{}{}{}", little_endian(header.size(), 8), header, kTensorBytes);
}

std::string ocdbt_manifest() { return "\x0c\xdb\x3a\x2a" + little_endian(16, 8) + "tree"; }

}  // namespace derail::props::prune
