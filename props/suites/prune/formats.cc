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

/// With one more item, which refers to the storage "0".
std::string pickled_with_tensor(const PickleItems& items) {
  std::string bytes = pickled(items);
  const std::string item =
      fmt::format("{}({}ctorch\nFloatStorage\n{}{}K\4tQ", pickled_text("w"),
                  pickled_text("storage"), pickled_text("0"), pickled_text("cpu"));
  return bytes.insert(bytes.rfind("u."), item);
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

std::string torch_file(const PickleItems& items, std::string_view tensor) {
  return zipped({{"a/data.pkl", pickled_with_tensor(items)}, {"a/data/0", std::string(tensor)}});
}

std::string legacy_torch_file(const PickleItems& items, std::string_view tensor) {
  const std::string magic = "\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.";
  const std::string version = "\x80\x02M\xe9\x03.";
  const std::string keys = "\x80\x02]" + pickled_text("0") + "a.";
  return fmt::format("{}{}{}{}{}{}{}", magic, version, pickled({{"protocol_version", 1001}}),
                     pickled_with_tensor(items), keys, little_endian(4, 8), tensor);
}

std::string safetensors_file(std::string_view tensor) {
  const std::string header = R"({"w":{"dtype":"F32","shape":[4],"data_offsets":[0,16]}})";
  return fmt::format("{}{}{}", little_endian(header.size(), 8), header, tensor);
}

std::string ocdbt_manifest() { return "\x0c\xdb\x3a\x2a" + little_endian(16, 8) + "tree"; }

}  // namespace derail::props::prune
