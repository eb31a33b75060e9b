#include "model/checkpoint/format/shard_index.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <unordered_map>

#include "model/checkpoint/format/summary.h"
#include "model/text/words.h"

namespace derail {
namespace {

constexpr std::array<std::string_view, 4> kKindNames{"weights", "first_moment", "second_moment",
                                                     "gradient"};

class CheckedFile final : public Reader {
 public:
  CheckedFile(CheckpointReader& reader, std::string name)
      : reader_(reader), name_(std::move(name)), size_(reader.size_of(name_)) {}
  std::uint64_t size() const override { return size_; }
  std::size_t read_at(std::uint64_t offset, std::span<char> into) override {
    reader_.read(name_, offset, into);
    return into.size();
  }

 private:
  CheckpointReader& reader_;
  std::string name_;
  std::uint64_t size_;
};

using ParameterIndices = std::unordered_map<std::string_view, std::size_t>;

/// Nothing unless the name is "<kind>/<parameter>@<first>" and the elements are the parameter's.
std::optional<StoredPiece> parse_piece(const StoredTensor& tensor, const StateSummary& saved,
                                       const ParameterIndices& indices) {
  const std::string_view name = tensor.name;
  const std::size_t slash = name.find('/');
  const std::size_t at = name.rfind('@');
  if (at == std::string_view::npos || slash > at || tensor.shape.size() != 1) return std::nullopt;
  const auto kind = std::ranges::find(kKindNames, name.substr(0, slash));
  const auto parameter = indices.find(name.substr(slash + 1, at - slash - 1));
  std::int64_t first = -1;
  const char* const end = name.data() + name.size();
  if (kind == kKindNames.end() || parameter == indices.end() ||
      std::from_chars(name.data() + at + 1, end, first).ptr != end || first < 0 ||
      tensor.shape[0] > saved.parameters[parameter->second].elements() - first) {
    return std::nullopt;
  }
  return StoredPiece{.parameter = parameter->second,
                     .kind = static_cast<StateKind>(kind - kKindNames.begin()),
                     .first = first,
                     .count = tensor.shape[0],
                     .offset = tensor.offset};
}

ShardIndex parse_index(const SafetensorsHeader& header, const StateSummary& saved, int rank,
                       const std::string& path) {
  ParameterIndices indices;
  for (const ParameterInfo& parameter : saved.parameters) {
    indices.emplace(parameter.name, indices.size());
  }
  ShardIndex index{rank};
  for (const StoredTensor& tensor : header.tensors) {
    const bool known = element_bytes(tensor.dtype) > 0;
    if (known && tensor.name.starts_with(kBufferPrefix)) {
      index.buffers.emplace(tensor.name.substr(kBufferPrefix.size()), tensor);
    } else if (known && tensor.name.starts_with(kGeneratorPrefix)) {
      index.generators.emplace(tensor.name.substr(kGeneratorPrefix.size()), tensor);
    } else if (auto piece = parse_piece(tensor, saved, indices); known && piece) {
      piece->dtype = tensor.dtype;
      piece->rank = rank;
      index.pieces.push_back(*piece);
    } else {
      throw Error(fmt::format("{}: tensor \"{}\" is no part of the model that {} describes", path,
                              shortened(tensor.name), kSummaryFile));
    }
  }
  const auto used = header.metadata.find("used");
  if (used == header.metadata.end() || used->second.size() != saved.parameters.size()) {
    throw Error(fmt::format("{}: its metadata does not say which parameters were used", path));
  }
  for (const char digit : used->second) index.used.push_back(digit == '1');
  return index;
}

}  // namespace

std::string shard_file(int rank) { return fmt::format("rank-{:05}.safetensors", rank); }

std::string_view name_of(StateKind kind) { return kKindNames.at(static_cast<std::size_t>(kind)); }

std::int64_t element_bytes(std::string_view dtype) {
  static const std::map<std::string_view, std::int64_t> sizes{
      {"BOOL", 1}, {"U8", 1},  {"I8", 1},   {"F8_E4M3", 1}, {"F8_E5M2", 1}, {"U16", 2},
      {"I16", 2},  {"F16", 2}, {"BF16", 2}, {"U32", 4},     {"I32", 4},     {"F32", 4},
      {"U64", 8},  {"I64", 8}, {"F64", 8},  {"C64", 8}};
  const auto found = sizes.find(dtype);
  return found == sizes.end() ? 0 : found->second;
}

StoredPiece StoredPiece::clipped(std::int64_t from, std::int64_t to) const {
  StoredPiece part = *this;
  part.first = std::max(first, from);
  part.count = std::min(end(), to) - part.first;
  part.offset += (part.first - first) * element_bytes(dtype);
  return part;
}

ShardIndex read_shard_index(CheckpointReader& reader, const StateSummary& saved, int rank) {
  const std::string name = shard_file(rank);
  if (!reader.has_file(name)) {
    throw CheckpointDamaged(
        fmt::format("{}: its manifest does not list {}", reader.info().path, name));
  }
  CheckedFile file(reader, name);
  const std::string path = reader.path_of(name);
  return parse_stored(
      [&] { return parse_index(read_safetensors_header(file, path), saved, rank, path); });
}

void require_cover(std::vector<StoredPiece>& pieces, const StoredPiece& wanted, int times,
                   const CheckpointReader& reader, const StateSummary& saved) {
  std::ranges::stable_sort(pieces, {}, &StoredPiece::first);
  // How the number of copies changes at each element, less how it should.
  std::map<std::int64_t, int> surplus;
  surplus[wanted.first] -= times;
  surplus[wanted.end()] += times;
  for (const StoredPiece& piece : pieces) {
    ++surplus[piece.first];
    --surplus[piece.end()];
  }
  for (const auto& [element, change] : surplus) {
    if (change == 0) continue;
    throw CheckpointDamaged(fmt::format(
        "{}: its shards hold element {} of {}/{} {}, where it should be {}", reader.info().path,
        element, name_of(wanted.kind), shortened(saved.parameters[wanted.parameter].name),
        counted(times + change, "time"), times));
  }
}

}  // namespace derail
