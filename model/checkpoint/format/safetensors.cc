#include "model/checkpoint/format/safetensors.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <set>

#include "model/env/files.h"
#include "model/text/json.h"
#include "model/text/words.h"

namespace derail {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors files are little-endian");

constexpr std::size_t kLengthBytes = sizeof(std::uint64_t);
constexpr std::size_t kMaxDimensions = 64;
constexpr std::string_view kMetadataKey = "__metadata__";

/// Throws Error for an unknown dtype, or a shape that is no whole or countable number of bytes.
std::uint64_t size_of(const StoredTensor& tensor, std::string_view source) {
  static const std::map<std::string_view, std::uint64_t> element_bits{
      {"F4", 4},          {"F6_E2M3", 6}, {"F6_E3M2", 6}, {"BOOL", 8},    {"U8", 8},
      {"I8", 8},          {"F8_E4M3", 8}, {"F8_E5M2", 8}, {"F8_E8M0", 8}, {"F8_E4M3FNUZ", 8},
      {"F8_E5M2FNUZ", 8}, {"U16", 16},    {"I16", 16},    {"F16", 16},    {"BF16", 16},
      {"U32", 32},        {"I32", 32},    {"F32", 32},    {"U64", 64},    {"I64", 64},
      {"F64", 64},        {"C64", 64}};
  const auto found = element_bits.find(tensor.dtype);
  if (found == element_bits.end()) {
    throw Error(fmt::format("{}: tensor \"{}\" has the unknown dtype \"{}\"", source,
                            shortened(tensor.name), shortened(tensor.dtype)));
  }
  std::uint64_t bits = found->second;
  bool overflowed = false;
  for (const std::int64_t extent : tensor.shape) {
    overflowed |= __builtin_mul_overflow(bits, extent, &bits);
  }
  if (overflowed || bits % 8 != 0) {
    throw Error(fmt::format("{}: tensor \"{}\" has the impossible shape {}", source,
                            shortened(tensor.name), tensor.shape));
  }
  return bits / 8;
}

StoredTensor parse_tensor(const std::string& name, const JsonView& view, std::uint64_t data_offset,
                          const std::string& path) {
  StoredTensor tensor{name, view["dtype"].string()};
  for (const JsonView& extent : view["shape"].items(kMaxDimensions)) {
    tensor.shape.push_back(extent.integer(0));
  }
  const auto ends = view["data_offsets"].items(2);
  if (ends.size() != 2) view["data_offsets"].fail("expected a start and an end");
  const std::int64_t start = ends[0].integer(0);
  tensor.offset = data_offset + start;
  tensor.size_bytes = ends[1].integer(start) - start;
  if (const std::uint64_t needed = size_of(tensor, path); needed != tensor.size_bytes) {
    view.fail(fmt::format("its shape needs {} bytes, but it has {}", needed, tensor.size_bytes));
  }
  return tensor;
}

std::string read_header_text(Reader& reader, const std::string& path) {
  std::array<char, kLengthBytes> prefix{};
  if (reader.size() < kLengthBytes || read_fully(reader, 0, prefix) != kLengthBytes) {
    throw Error(fmt::format("{}: it has {}, too few for a safetensors file", path,
                            counted(reader.size(), "byte")));
  }
  const auto length = std::bit_cast<std::uint64_t>(prefix);
  if (length > reader.size() - kLengthBytes) {
    throw Error(fmt::format("{}: its header claims {} bytes, but the whole file has {}", path,
                            length, reader.size()));
  }
  if (length > kMaxSafetensorsHeaderBytes) {
    throw Error(fmt::format("{}: its header has {} bytes, and the limit is {}", path, length,
                            kMaxSafetensorsHeaderBytes));
  }
  std::string text(length, '\0');
  if (read_fully(reader, kLengthBytes, text) != length) {
    throw Error(fmt::format("{}: it ends inside its header", path));
  }
  return text;
}

}  // namespace

std::string lay_out_safetensors(SafetensorsHeader& header) {
  std::vector<std::string> members;
  if (!header.metadata.empty()) {
    members.push_back(fmt::format("\"{}\":{}", kMetadataKey, dump_json(Json(header.metadata))));
  }
  std::set<std::string_view> names{kMetadataKey};
  std::uint64_t end = 0;
  for (StoredTensor& tensor : header.tensors) {
    if (!names.insert(tensor.name).second) {
      throw Error(fmt::format("safetensors: the name \"{}\" is taken", shortened(tensor.name)));
    }
    tensor.offset = end;
    tensor.size_bytes = size_of(tensor, "safetensors");
    end += tensor.size_bytes;
    members.push_back(fmt::format(R"({}:{{"dtype":"{}","shape":[{}],"data_offsets":[{},{}]}})",
                                  dump_json(tensor.name), tensor.dtype,
                                  fmt::join(tensor.shape, ","), tensor.offset, end));
  }
  std::string bytes = fmt::format("{:{}}{{{}}}", "", kLengthBytes, fmt::join(members, ","));
  // Readers that map the file want the data aligned.
  bytes.append(-bytes.size() % 8, ' ');
  const std::uint64_t length = bytes.size() - kLengthBytes;
  if (length > kMaxSafetensorsHeaderBytes) {
    throw Error(fmt::format("safetensors: {} need a header of {} bytes, and the limit is {}",
                            counted(header.tensors.size(), "tensor"), length,
                            kMaxSafetensorsHeaderBytes));
  }
  std::memcpy(bytes.data(), &length, kLengthBytes);
  for (StoredTensor& tensor : header.tensors) tensor.offset += bytes.size();
  return bytes;
}

SafetensorsHeader read_safetensors_header(Reader& reader, const std::string& path) {
  const std::string text = read_header_text(reader, path);
  const std::uint64_t data_offset = kLengthBytes + text.size();
  const Json document = parse_json(text, path);
  SafetensorsHeader header;
  for (const auto& [name, view] : JsonView(document, path).members()) {
    if (name != kMetadataKey) {
      header.tensors.push_back(parse_tensor(name, view, data_offset, path));
    } else if (!view.json().is_null()) {
      for (const auto& [key, value] : view.members()) header.metadata[key] = value.string();
    }
  }
  std::ranges::stable_sort(header.tensors, {}, [](const StoredTensor& tensor) {
    return std::pair(tensor.offset, tensor.size_bytes);
  });
  std::uint64_t end = data_offset;
  for (const StoredTensor& tensor : header.tensors) {
    if (tensor.offset != end) {
      throw Error(
          fmt::format("{}: tensor \"{}\" starts at byte {}, but what comes before it ends "
                      "at {}",
                      path, shortened(tensor.name), tensor.offset, end));
    }
    end += tensor.size_bytes;
  }
  if (end != reader.size()) {
    throw Error(fmt::format("{}: its header describes {} bytes, but the file has {}", path, end,
                            reader.size()));
  }
  return header;
}

}  // namespace derail
