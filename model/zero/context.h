#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

#include "model/env/collectives.h"
#include "model/zero/config/config.h"
#include "model/zero/kernels/kernels.h"
#include "model/zero/layout.h"
#include "model/zero/progress.h"
#include "model/zero/state.h"

namespace derail {

/// The tensors of a module, each once.
struct ModuleContents {
  std::vector<ParameterInfo> infos;
  /// One for each of `infos`.
  std::vector<at::Tensor> parameters;
  /// With the parameters that are not floating-point.
  std::vector<NamedTensor> buffers;
  c10::Device device = c10::kCPU;
};

/// What all parts of one engine read. Only EngineCore changes it.
struct EngineContext {
  EngineConfig config;
  Collectives& collectives;
  int rank = 0;
  int world_size = 1;
  ModuleContents module;
  Layout layout;
  Progress progress;

  at::TensorOptions on_device(Dtype dtype) const;
  /// For a buffer on the way to or from the device. Pinned, if that speeds up the copies.
  at::TensorOptions on_host(Dtype dtype) const;
  /// Where master weights and optimizer state live.
  at::TensorOptions optimizer_memory() const;
};

at::ScalarType scalar_type(Dtype dtype);

/// A flat tensor that holds a bucket's elements from `origin` on, addressed as the bucket is.
struct Shard {
  at::Tensor tensor;
  std::int64_t origin = 0;

  /// `range` is a Span or an Extent.
  kernels::Slice slice(const auto& range) const {
    return {tensor, range.offset - origin, range.size};
  }
  at::Tensor view(const auto& range) const {
    return tensor.narrow(0, range.offset - origin, range.size);
  }
};

/// Rounds to the dtype of `to`. Both are on one device.
void copy_values(kernels::Slice to, kernels::Slice from);

/// A buffer that grows to the largest size asked of it, so that a steady step allocates nothing.
class Scratch {
 public:
  explicit Scratch(at::TensorOptions options) : options_(options) {}
  /// It holds garbage.
  at::Tensor take(std::int64_t size);

 private:
  at::TensorOptions options_;
  at::Tensor memory_;
};

}  // namespace derail
