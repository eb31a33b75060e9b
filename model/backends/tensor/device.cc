#include "model/backends/tensor/device.h"

#include <ATen/Context.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <fmt/format.h>

#include <charconv>
#include <cstdlib>

#include "model/env/error.h"

namespace derail {
namespace {

/// The N of "cuda:N", `otherwise` for plain "cuda", and a negative number for any other name.
int gpu_index(std::string_view name, int otherwise) {
  if (name == "cuda") return otherwise;
  constexpr std::string_view kPrefix = "cuda:";
  if (!name.starts_with(kPrefix)) return -1;
  int index = -1;
  const char* const end = name.data() + name.size();
  return std::from_chars(name.data() + kPrefix.size(), end, index).ptr == end ? index : -1;
}

}  // namespace

c10::Device open_device(std::string_view name, int local_rank) {
  if (name == "cpu") return c10::kCPU;
  const int index = gpu_index(name, local_rank);
  if (index < 0) {
    throw UsageError(fmt::format("device '{}' is not known. Use cpu, cuda or cuda:N.", name));
  }
  if (!c10::impl::hasDeviceGuardImpl(c10::kCUDA)) {
    throw UsageError(
        fmt::format("device {}: this build has a LibTorch without CUDA. Use cpu, or build against "
                    "a CUDA LibTorch, as `./dev --cuda build` does.",
                    name));
  }
  const auto* cuda = c10::impl::getDeviceGuardImpl(c10::kCUDA);
  const int count = +cuda->deviceCount();
  if (count == 0) {
    throw UsageError(
        fmt::format("device {}: CUDA finds no GPU. Use cpu, or look at the driver (nvidia-smi) and "
                    "at CUDA_VISIBLE_DEVICES.",
                    name));
  }
  if (index >= count) {
    throw UsageError(fmt::format(
        "device {}: this rank needs GPU {}, but CUDA finds only {}. Start one rank for each GPU.",
        name, index, count));
  }
  const c10::Device device(c10::kCUDA, static_cast<c10::DeviceIndex>(index));
  cuda->setDevice(device);
  return device;
}

void use_deterministic_algorithms(const c10::Device& device) {
  // The CPU's operators are already, for a given number of threads.
  if (!device.is_cuda()) return;
  // cuBLAS reads this once, and is not reproducible across streams without it.
  ::setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8", /*overwrite=*/0);
  at::Context& context = at::globalContext();
  context.setDeterministicAlgorithms(true, /*warn_only=*/false);
  context.setDeterministicFillUninitializedMemory(false);
  context.setDeterministicCuDNN(true);
  context.setBenchmarkCuDNN(false);
}

}  // namespace derail
