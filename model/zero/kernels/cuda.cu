// The passes as CUDA kernels. Built without fused multiply-add, they round as the CPU does.

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <algorithm>
#include <stdexcept>
#include <string>

#include "model/zero/kernels/passes.h"

namespace derail::kernels {
namespace {

constexpr int kThreadsPerBlock = 256;
/// Enough to fill any GPU several times over, and few enough that their atomics cost little.
constexpr std::int64_t kMaxBlocks = 4096;

/// Pieces travel as kernel parameters, which may take 32 KB. Few ranks get a short list.
constexpr int kFewPieces = 16;
constexpr int kMaxPieces = 2000;

template <int Capacity>
struct PieceList {
  Array pieces[Capacity];
};

__device__ float load(const Array& array, std::int64_t i) {
  if (array.dtype == Dtype::fp32) return static_cast<const float*>(array.data)[i];
  if (array.dtype == Dtype::fp16) return __half2float(static_cast<const __half*>(array.data)[i]);
  return __bfloat162float(static_cast<const __nv_bfloat16*>(array.data)[i]);
}

/// Returns the value as stored.
__device__ float store(float value, const Array& array, std::int64_t i) {
  if (array.dtype == Dtype::fp32) return static_cast<float*>(array.data)[i] = value;
  if (array.dtype == Dtype::fp16) {
    return __half2float(static_cast<__half*>(array.data)[i] = __float2half_rn(value));
  }
  return __bfloat162float(static_cast<__nv_bfloat16*>(array.data)[i] = __float2bfloat16_rn(value));
}

__device__ std::int64_t first_index() {
  return std::int64_t{blockIdx.x} * kThreadsPerBlock + threadIdx.x;
}

__device__ std::int64_t index_stride() { return std::int64_t{gridDim.x} * kThreadsPerBlock; }

/// Integer addition has no order, so atomics keep the result the same on every run.
__device__ void add_block_to(std::int64_t* tally, const PartialTally& partial) {
  __shared__ unsigned long long block[kTallySize];
  if (threadIdx.x < kTallySize) block[threadIdx.x] = 0;
  __syncthreads();
  partial.flush([&](int entry, unsigned long long amount) { atomicAdd(&block[entry], amount); });
  __syncthreads();
  if (threadIdx.x < kTallySize && block[threadIdx.x] != 0) {
    atomicAdd(reinterpret_cast<unsigned long long*>(tally) + threadIdx.x, block[threadIdx.x]);
  }
}

template <int Capacity>
__global__ void sum_kernel(const SumPass pass, const __grid_constant__ PieceList<Capacity> list) {
  PartialTally partial;
  for (std::int64_t i = first_index(); i < pass.size; i += index_stride()) {
    float value = load(pass.piece_count > 0 ? list.pieces[0] : pass.out, i);
    if (pass.piece_count > 0) {
      for (int piece = 1; piece < pass.piece_count; ++piece) value += load(list.pieces[piece], i);
      value *= pass.scale;
      if (pass.accumulate) value = load(pass.out, i) + value;
      value = store(value, pass.out, i);
    }
    if (pass.tally != nullptr) partial.add(value);
  }
  if (pass.tally != nullptr) add_block_to(pass.tally, partial);
}

__global__ void update_kernel(const UpdatePass pass) {
  for (std::int64_t i = first_index(); i < pass.size; i += index_stride()) {
    const float weight = update_element(pass.coefficients, pass.master[i], load(pass.gradient, i),
                                        pass.first_moment ? pass.first_moment + i : nullptr,
                                        pass.second_moment ? pass.second_moment + i : nullptr);
    pass.master[i] = weight;
    if (pass.working.data != nullptr) store(weight, pass.working, i);
  }
}

template <class... Parameters>
void launch(void (*kernel)(Parameters...), std::int64_t size, void* stream,
            const Parameters&... arguments) {
  const auto blocks = static_cast<unsigned>(std::min(kMaxBlocks, size / kThreadsPerBlock + 1));
  kernel<<<blocks, kThreadsPerBlock, 0, static_cast<cudaStream_t>(stream)>>>(arguments...);
  if (const cudaError_t error = cudaGetLastError(); error != cudaSuccess) {
    throw std::runtime_error(std::string("fused pass: ") + cudaGetErrorString(error));
  }
}

template <int Capacity>
void launch_sum(const SumPass& pass, void* stream) {
  PieceList<Capacity> list;
  std::copy_n(pass.pieces, pass.piece_count, list.pieces);
  launch(sum_kernel<Capacity>, pass.size, stream, pass, list);
}

}  // namespace

void run_on_cuda(const SumPass& pass, void* stream) {
  if (pass.piece_count <= kFewPieces) return launch_sum<kFewPieces>(pass, stream);
  if (pass.piece_count > kMaxPieces) {
    throw std::length_error("fused pass: on CUDA a sum takes at most " +
                            std::to_string(kMaxPieces) + " ranks");
  }
  launch_sum<kMaxPieces>(pass, stream);
}

void run_on_cuda(const UpdatePass& pass, void* stream) {
  launch(update_kernel, pass.size, stream, pass);
}

}  // namespace derail::kernels
