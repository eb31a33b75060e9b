#include "model/checkpoint/tensor/shard.h"

#include <ATen/ops/empty.h>
#include <c10/util/accumulate.h>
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
constexpr std::string_view kBufferPrefix = "buffer/";
constexpr std::string_view kGeneratorPrefix = "generator/";

constexpr std::pair<at::ScalarType, std::string_view> kDtypes[] = {
    {at::kFloat, "F32"},          {at::kBFloat16, "BF16"},    {at::kHalf, "F16"},
    {at::kDouble, "F64"},         {at::kLong, "I64"},         {at::kInt, "I32"},
    {at::kShort, "I16"},          {at::kChar, "I8"},          {at::kByte, "U8"},
    {at::kUInt16, "U16"},         {at::kUInt32, "U32"},       {at::kUInt64, "U64"},
    {at::kBool, "BOOL"},          {at::kComplexFloat, "C64"}, {at::kFloat8_e4m3fn, "F8_E4M3"},
    {at::kFloat8_e5m2, "F8_E5M2"}};

std::vector<NamedTensor> named_tensors(const EngineState& state) {
  std::vector<NamedTensor> tensors;
  for (const Piece& piece : state.pieces) {
    tensors.push_back({fmt::format("{}/{}@{}", name_of(piece.kind),
                                   state.summary.parameters[piece.parameter].name, piece.first),
                       piece.values});
  }
  for (const auto& [name, values] : state.buffers) {
    tensors.push_back({fmt::format("{}{}", kBufferPrefix, name), values.detach()});
  }
  for (const auto& [name, values] : state.generators) {
    tensors.push_back({fmt::format("{}{}", kGeneratorPrefix, name), values});
  }
  // Widest first, which leaves every tensor aligned for readers that map the file.
  std::ranges::stable_sort(tensors, std::greater{},
                           [](const NamedTensor& tensor) { return tensor.values.itemsize(); });
  return tensors;
}

std::string_view bytes_of(const at::Tensor& host) {
  return {static_cast<const char*>(host.const_data_ptr()), host.nbytes()};
}

void append_tensor(const at::Tensor& values, const CheckpointWriter::Append& append) {
  const at::Tensor whole = values.contiguous();
  if (whole.is_cpu()) return append(bytes_of(whole));
  const at::Tensor flat = whole.view(-1);
  const std::int64_t step = kStagingBytes / flat.element_size();
  for (std::int64_t first = 0; first < flat.numel(); first += step) {
    const at::Tensor part = flat.slice(0, first, first + step);
    append(bytes_of(host_tensor(part.sizes(), part.scalar_type(), part).copy_(part)));
  }
}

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
      tensor.shape[0] > c10::multiply_integers(saved.parameters[parameter->second].shape) - first) {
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
    const bool known = std::ranges::count(kDtypes, tensor.dtype,
                                          [](const auto& dtype) { return dtype.second; }) > 0;
    if (known && tensor.name.starts_with(kBufferPrefix)) {
      index.buffers.emplace(tensor.name.substr(kBufferPrefix.size()), tensor);
    } else if (known && tensor.name.starts_with(kGeneratorPrefix)) {
      index.generators.emplace(tensor.name.substr(kGeneratorPrefix.size()), tensor);
    } else if (auto piece = parse_piece(tensor, saved, indices); known && piece) {
      piece->dtype = scalar_type(tensor.dtype);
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

std::string_view stored_dtype(at::ScalarType dtype) {
  for (const auto& [type, name] : kDtypes) {
    if (type == dtype) return name;
  }
  throw UsageError(fmt::format("a checkpoint cannot hold a tensor of dtype {}", toString(dtype)));
}

at::ScalarType scalar_type(std::string_view stored_dtype) {
  for (const auto& [type, name] : kDtypes) {
    if (name == stored_dtype) return type;
  }
  throw UsageError(fmt::format("an engine cannot hold a tensor of dtype {}", stored_dtype));
}

at::Tensor host_tensor(at::IntArrayRef shape, at::ScalarType dtype, const at::Tensor& partner) {
  return at::empty(shape, at::TensorOptions(dtype).pinned_memory(partner.is_cuda()));
}

void write_shard(CheckpointWriter& writer, const EngineState& state) {
  const std::vector<NamedTensor> tensors = named_tensors(state);
  SafetensorsHeader header;
  for (const auto& [name, values] : tensors) {
    header.tensors.push_back(
        {name, std::string(stored_dtype(values.scalar_type())), values.sizes().vec()});
  }
  std::string& used = header.metadata["used"];
  for (const ParameterInfo& parameter : state.summary.parameters)
    used += parameter.used ? '1' : '0';
  const std::string start = lay_out_safetensors(header);
  writer.stream_file(shard_file(state.rank), [&](const CheckpointWriter::Append& append) {
    append(start);
    for (const NamedTensor& tensor : tensors) append_tensor(tensor.values, append);
  });
}

StoredPiece StoredPiece::clipped(std::int64_t from, std::int64_t to) const {
  StoredPiece part = *this;
  part.first = std::max(first, from);
  part.count = std::min(end(), to) - part.first;
  part.offset += (part.first - first) * c10::elementSize(dtype);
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
