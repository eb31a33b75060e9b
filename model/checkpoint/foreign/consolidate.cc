#include "model/checkpoint/foreign/consolidate.h"

#include <fmt/format.h>

#include <algorithm>

#include "model/checkpoint/foreign/file_checks.h"
#include "model/env/files.h"

namespace derail {
namespace {

constexpr std::uint64_t kCopyBytes = 16 << 20;

std::string_view converter_of(Origin layout) {
  if (layout == Origin::deepspeed) return "DeepSpeed's zero_to_fp32.py";
  if (layout == Origin::orbax) return "Orbax itself";
  if (layout == Origin::huggingface) return "the model's save_pretrained";
  if (layout == Origin::accelerate) return "accelerate merge-weights";
  if (layout == Origin::lightning) return "the module's load_from_checkpoint";
  if (layout == Origin::megatron) return "Megatron's tools/checkpoint/convert.py";
  if (layout == Origin::verl) return "python -m verl.model_merger";
  return "python -m torch.distributed.checkpoint.format_utils";
}

std::set<std::string> weight_files(Storage& storage, const Item& item) {
  const std::string index = "model.safetensors.index.json";
  if (item.folder.has_file(index)) {
    std::set<std::string> shards;
    const std::string problem =
        problem_of([&] { shards = read_weight_index(storage, item.folder, index); });
    if (!problem.empty()) throw CheckpointDamaged(problem);
    return shards;
  }
  for (const char* name : {"model.safetensors", "adapter_model.safetensors"}) {
    if (item.folder.has_file(name)) return {name};
  }
  if (!item.problem.empty() && !item.folder.find("pytorch_model* *.distcp")) {
    throw CheckpointDamaged(item.problem);
  }
  throw UsageError(
      fmt::format("{}: its weights are not in safetensors files, and derail unpickles nothing. "
                  "Convert them with {}.",
                  item.info.path, converter_of(item.layout)));
}

struct Source {
  std::string path;
  StoredTensor tensor;

  std::uint64_t element_bytes() const {
    std::uint64_t bytes = tensor.size_bytes;
    for (const std::int64_t extent : tensor.shape) bytes /= std::max<std::int64_t>(extent, 1);
    return bytes;
  }
};

}  // namespace

SafetensorsHeader consolidate_weights(Storage& storage, const Item& item, Writer& out) {
  SafetensorsHeader header;
  std::vector<Source> sources;
  Folder weights{item.folder.path};
  const std::string problem = [&] {
    const std::set<std::string> names = weight_files(storage, item);
    return problem_of([&] {
      for (const std::string& name : names) {
        const std::string path = item.folder.path_of(name);
        weights.files[name] = item.folder.files.at(name);
        SafetensorsHeader part = read_safetensors_header(*storage.open(path), path);
        header.metadata.merge(part.metadata);
        for (const StoredTensor& tensor : part.tensors) sources.push_back({path, tensor});
      }
    });
  }();
  if (!problem.empty()) throw CheckpointDamaged(problem);
  // Widest first, which leaves every tensor aligned.
  std::ranges::stable_sort(sources, std::greater{}, &Source::element_bytes);
  for (const Source& source : sources) header.tensors.push_back(source.tensor);
  write_all(out, lay_out_safetensors(header));
  std::string buffer;
  for (const auto& [path, tensor] : sources) {
    const auto reader = storage.open(path);
    for (std::uint64_t done = 0; done < tensor.size_bytes; done += buffer.size()) {
      buffer.resize(std::min(kCopyBytes, tensor.size_bytes - done));
      if (read_fully(*reader, tensor.offset + done, buffer) != buffer.size()) {
        throw CheckpointGone(fmt::format("{}: it shrank while it was read", path));
      }
      write_all(out, buffer);
    }
  }
  if (!is_unchanged(storage, weights)) {
    throw CheckpointGone(item.info.path + ": its weights changed while they were read");
  }
  return header;
}

}  // namespace derail
