#include "model/checkpoint/foreign/torch_file.h"

#include <fmt/format.h>

#include <algorithm>

#include "model/checkpoint/foreign/zip.h"
#include "model/env/files.h"
#include "model/text/words.h"

namespace derail {
namespace {

/// The first pickle of a legacy file: torch's magic number, in protocol 2.
constexpr std::string_view kLegacyStart =
    "\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
/// Each storage comes after the count of its elements.
constexpr std::uint64_t kStorageHeadBytes = 8;

std::string read_up_to(Reader& reader, std::uint64_t offset, std::uint64_t count) {
  std::string bytes(std::min(count, reader.size() - offset), '\0');
  bytes.resize(read_fully(reader, offset, bytes));
  return bytes;
}

/// Only its last opcode shows where a pickle ends, so this reads more until it has that.
std::string take_pickle(Reader& reader, std::uint64_t& offset, const std::string& path) {
  for (std::uint64_t count = 1 << 12; count <= kMaxPickleBytes; count *= 8) {
    std::string bytes = read_up_to(reader, offset, count);
    if (const auto size = pickle_size(bytes)) {
      bytes.resize(*size);
      offset += *size;
      return bytes;
    }
    if (bytes.size() < count) break;
  }
  throw Error(fmt::format("{}: it has no whole pickle at byte {}", path, offset));
}

}  // namespace

StoredTensor tensor_of(const std::string& key, const PickledStorage& storage) {
  static const std::map<std::string, std::pair<std::string_view, std::uint64_t>> types{
      {"DoubleStorage", {"F64", 8}},       {"FloatStorage", {"F32", 4}},
      {"HalfStorage", {"F16", 2}},         {"BFloat16Storage", {"BF16", 2}},
      {"LongStorage", {"I64", 8}},         {"IntStorage", {"I32", 4}},
      {"ShortStorage", {"I16", 2}},        {"CharStorage", {"I8", 1}},
      {"ByteStorage", {"U8", 1}},          {"BoolStorage", {"BOOL", 1}},
      {"UntypedStorage", {"U8", 1}},       {"QUInt8Storage", {"U8", 1}},
      {"QInt8Storage", {"I8", 1}},         {"QInt32Storage", {"I32", 4}},
      {"QUInt4x2Storage", {"U8", 1}},      {"QUInt2x4Storage", {"U8", 1}},
      {"ComplexFloatStorage", {"F32", 8}}, {"ComplexDoubleStorage", {"F64", 16}}};
  const auto found = types.find(storage.class_name);
  if (found == types.end()) return {key};
  const auto& [dtype, bytes_each] = found->second;
  // No file is this long, and the product cannot overflow.
  const std::uint64_t elements = std::min(storage.elements, std::uint64_t{1} << 56);
  return {.name = key, .dtype = std::string(dtype), .size_bytes = elements * bytes_each};
}

bool is_legacy_torch_file(Reader& reader) {
  const std::string start = read_up_to(reader, 0, 2 * kLegacyStart.size());
  if (!start.starts_with('\x80')) return false;
  // Later protocols put the size of a frame before the number.
  return kLegacyStart.starts_with(start) || start.find(kLegacyStart.substr(2)) != std::string::npos;
}

LegacyTorchFile read_legacy_torch_file(Reader& reader, const std::string& path) {
  std::uint64_t offset = 0;
  // The magic number, the format's version and the machine's sizes.
  for (int skipped = 0; skipped < 3; ++skipped) take_pickle(reader, offset, path);
  LegacyTorchFile file{take_pickle(reader, offset, path)};
  // The storages' keys, sorted as the map has them.
  take_pickle(reader, offset, path);
  for (const auto& [key, storage] : storages_in(file.pickle, path)) {
    StoredTensor& tensor = file.storages.emplace_back(tensor_of(key, storage));
    if (tensor.dtype.empty()) {
      throw Error(
          fmt::format("{}: the size of a {} is not known", path, shortened(storage.class_name)));
    }
    tensor.offset = offset + kStorageHeadBytes;
    offset = tensor.offset + tensor.size_bytes;
    if (offset <= reader.size()) continue;
    throw Error(fmt::format("{}: it has {}, but its tensors need at least {}", path,
                            counted(reader.size(), "byte"), offset));
  }
  return file;
}

void scan_torch_file(Storage& storage, const std::string& path, const PickleVisitor& visit) {
  const auto reader = storage.open(path);
  if (is_legacy_torch_file(*reader)) {
    return scan_pickle(read_legacy_torch_file(*reader, path).pickle, path, visit);
  }
  const std::vector<ZipMember> members = read_zip_members(*reader, path);
  const auto data = std::ranges::find_if(members, is_torch_pickle);
  if (data == members.end()) throw Error(path + ": it has no data.pkl, as torch.save writes");
  if (data->stored_bytes > kMaxPickleBytes) {
    throw Error(path + ": its data.pkl is larger than the limit of 1 GiB");
  }
  scan_pickle(read_zip_member(*reader, *data, path), path, visit);
}

}  // namespace derail
