#include "model/checkpoint/tensor/shard.h"

#include <ATen/ops/empty.h>
#include <fmt/format.h>

#include <algorithm>

namespace derail {
namespace {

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

}  // namespace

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

}  // namespace derail
