// The passes as CUDA kernels. Built without fused multiply-add, they round as the CPU does.

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <algorithm>
#include <stdexcept>
#include <string>

#include "model/zero/kernels/grid.h"

namespace derail::kernels {
namespace {

using Types = ElementTypes<__nv_bfloat16, __half>;

constexpr int kThreadsPerWarp = 32;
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

__device__ GridThread this_thread() {
  return {std::int64_t{blockIdx.x} * kThreadsPerBlock + threadIdx.x,
          std::int64_t{gridDim.x} * kThreadsPerBlock};
}

/// What all threads of the warp have seen. Each of them must call it.
__device__ PartialTally merged_in_warp(PartialTally own) {
  constexpr unsigned kWholeWarp = 0xffffffff;
  for (int distance = kThreadsPerWarp / 2; distance > 0; distance /= 2) {
    PartialTally other;
    other.top = __shfl_xor_sync(kWholeWarp, own.top, distance);
    other.finite = __shfl_xor_sync(kWholeWarp, int{own.finite}, distance) != 0;
    for (int i = 0; i < kLiveBins; ++i) {
      other.digits[i] = __shfl_xor_sync(kWholeWarp, own.digits[i], distance);
    }
    own.merge(other);
  }
  return own;
}

/// Integer addition has no order, so atomics keep the result the same on every run.
__device__ void add_block_to(std::int64_t* tally, const PartialTally& partial) {
  __shared__ unsigned long long block[kTallySize];
  if (threadIdx.x < kTallySize) block[threadIdx.x] = 0;
  __syncthreads();
  // Threads that add to one address take turns, so only one of each warp does.
  const PartialTally warp = merged_in_warp(partial);
  if (threadIdx.x % kThreadsPerWarp == 0) {
    warp.flush([&](int entry, unsigned long long amount) { atomicAdd(&block[entry], amount); });
  }
  __syncthreads();
  if (threadIdx.x < kTallySize && block[threadIdx.x] != 0) {
    atomicAdd(reinterpret_cast<unsigned long long*>(tally) + threadIdx.x, block[threadIdx.x]);
  }
}

template <class Out, class Piece, int Capacity>
__global__ void sum_kernel(const SumPass pass, const __grid_constant__ PieceList<Capacity> list) {
  const PartialTally partial = sum_as_thread<Out, Piece>(pass, list.pieces, this_thread());
  if (pass.tally != nullptr) add_block_to(pass.tally, partial);
}

template <class Gradient, class Working>
__global__ void update_kernel(const UpdatePass pass) {
  update_as_thread<Gradient, Working>(pass, this_thread());
}

template <class... Parameters>
void launch(void (*kernel)(Parameters...), std::int64_t packs, void* stream,
            const Parameters&... arguments) {
  const auto blocks = static_cast<unsigned>(std::min(kMaxBlocks, packs / kThreadsPerBlock + 1));
  kernel<<<blocks, kThreadsPerBlock, 0, static_cast<cudaStream_t>(stream)>>>(arguments...);
  if (const cudaError_t error = cudaGetLastError(); error != cudaSuccess) {
    throw std::runtime_error(std::string("fused pass: ") + cudaGetErrorString(error));
  }
}

template <int Capacity>
void launch_sum(const SumPass& pass, void* stream) {
  PieceList<Capacity> list;
  std::copy_n(pass.pieces, pass.piece_count, list.pieces);
  Types::of(pass, [&]<class Out, class Piece>(Out, Piece) {
    launch(sum_kernel<Out, Piece, Capacity>, pass.size / kPackSize<Out, Piece>, stream, pass, list);
  });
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
  Types::of(pass, [&]<class Gradient, class Working>(Gradient, Working) {
    launch(update_kernel<Gradient, Working>, pass.size / kPackSize<float, Gradient>, stream, pass);
  });
}

}  // namespace derail::kernels
