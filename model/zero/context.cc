#include "model/zero/context.h"

#include <ATen/ops/empty.h>
#include <c10/core/InferenceMode.h>

namespace derail {

at::TensorOptions EngineContext::on_device(Dtype dtype) const {
  return at::TensorOptions(scalar_type(dtype)).device(module.device);
}

at::TensorOptions EngineContext::on_host(Dtype dtype) const {
  return at::TensorOptions(scalar_type(dtype)).pinned_memory(module.device.is_cuda());
}

at::TensorOptions EngineContext::optimizer_memory() const {
  // Not pinned, since LibTorch rounds each pinned allocation up to a power of two.
  return config.offload_optimizer ? at::TensorOptions(at::kFloat) : on_device(Dtype::kFp32);
}

at::ScalarType scalar_type(Dtype dtype) {
  if (dtype == Dtype::kBf16) return at::kBFloat16;
  return dtype == Dtype::kFp16 ? at::kHalf : at::kFloat;
}

void copy_values(kernels::Slice to, kernels::Slice from) { kernels::sum(to, {&from, 1}); }

at::Tensor Scratch::take(std::int64_t size) {
  if (!memory_.defined() || memory_.numel() < size) {
    memory_.reset();
    // It outlives a call under InferenceMode.
    const c10::InferenceMode ordinary(false);
    memory_ = at::empty({size}, options_);
  }
  return memory_.numel() == size ? memory_ : memory_.narrow(0, 0, size);
}

}  // namespace derail
