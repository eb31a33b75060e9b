#include "model/zero/kernels/kernels.h"

#include <ATen/Parallel.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/zeros.h>
#include <c10/util/SmallVector.h>
#include <fmt/format.h>

#include <array>
#include <cmath>
#include <stdexcept>
#include <vector>

#include "model/zero/kernels/passes.h"

#ifdef DERAIL_CUDA
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>
#endif

namespace derail::kernels {
namespace {

void require(bool holds, const char* what) {
  if (!holds) throw std::logic_error(fmt::format("fused pass: {}", what));
}

bool present(const Slice& slice) { return slice.tensor != nullptr && slice.tensor->defined(); }

std::int64_t size_of(const Slice& slice) {
  return slice.size == Slice::kWhole ? slice.tensor->numel() : slice.size;
}

Dtype dtype_of(const at::Tensor& tensor) {
  const at::ScalarType type = tensor.scalar_type();
  if (type == at::kFloat) return Dtype::fp32;
  require(type == at::kBFloat16 || type == at::kHalf, "a tensor is not fp32, bf16 or fp16");
  return type == at::kHalf ? Dtype::fp16 : Dtype::bf16;
}

enum class Access : std::uint8_t { read, write };

/// Checks the operands of one call, and gives their addresses. A device that has no kernels of its
/// own is served through copies on the host.
class Operands {
 public:
  explicit Operands(const Slice& first) {
    require(present(first), "a tensor is missing");
    device_ = first.tensor->device();
    size_ = size_of(first);
  }

  std::int64_t size() const { return size_; }

  Array array(const Slice& slice, Access access) {
    require(present(slice), "a tensor is missing");
    require(size_of(slice) == size_, "slices differ in size");
    return {address(*slice.tensor, slice.offset, size_, access), dtype_of(*slice.tensor)};
  }

  float* floats(const Slice& slice) {
    const Array found = array(slice, Access::write);
    require(found.dtype == Dtype::fp32, "master weights and moments must be fp32");
    return static_cast<float*>(found.data);
  }

  std::int64_t* tally(const at::Tensor& tensor) {
    require(tensor.defined() && tensor.scalar_type() == at::kLong && tensor.numel() == kTallySize,
            "that is no tally");
    return static_cast<std::int64_t*>(address(tensor, 0, kTallySize, Access::write));
  }

  template <class Pass>
  void run(const Pass& pass) {
    if (size_ == 0) return;
#ifdef DERAIL_CUDA
    if (device_.is_cuda()) {
      const c10::cuda::CUDAGuard guard(device_);
      return run_on_cuda(pass, c10::cuda::getCurrentCUDAStream().stream());
    }
#endif
    run_on_cpu(pass, at::get_num_threads());
    for (const Copy& copy : copies_) {
      if (copy.access == Access::write) copy.original.copy_(copy.on_host);
    }
  }

 private:
  struct Copy {
    at::Tensor original;
    at::Tensor on_host;
    Access access;
  };

  bool has_kernels() const {
#ifdef DERAIL_CUDA
    if (device_.is_cuda()) return true;
#endif
    return device_.is_cpu();
  }

  void* address(const at::Tensor& tensor, std::int64_t offset, std::int64_t count, Access access) {
    if (tensor.device() != device_) {
      throw std::logic_error(fmt::format("fused pass: expected all tensors on {}, but one is on {}",
                                         device_.str(), tensor.device().str()));
    }
    require(tensor.is_contiguous(), "a tensor is not contiguous");
    require(offset >= 0 && count >= 0 && offset + count <= tensor.numel(),
            "a slice reaches outside its tensor");
    if (count == 0) return nullptr;
    if (has_kernels()) {
      const auto end_bytes = (tensor.storage_offset() + offset + count) * tensor.element_size();
      require(static_cast<std::size_t>(end_bytes) <= tensor.storage().nbytes(),
              "a tensor's memory has been released");
      return static_cast<char*>(tensor.mutable_data_ptr()) + offset * tensor.element_size();
    }
    // variable_data has a version counter of its own.
    at::Tensor original = at::Tensor(tensor.variable_data()).view(-1).narrow(0, offset, count);
    at::Tensor on_host = original.cpu();
    copies_.push_back({std::move(original), std::move(on_host), access});
    return copies_.back().on_host.mutable_data_ptr();
  }

  c10::Device device_ = c10::kCPU;
  std::int64_t size_ = 0;
  std::vector<Copy> copies_;
};

}  // namespace

at::Tensor make_tally(const c10::Device& device) {
  return at::zeros({kTallySize}, at::TensorOptions(device).dtype(at::kLong));
}

Statistics read_tallies(std::span<const std::int64_t> tallies) {
  require(tallies.size() % kTallySize == 0, "those are no whole tallies");
  std::array<unsigned __int128, kTallySize> total{};
  for (std::size_t i = 0; i < tallies.size(); ++i) {
    total[i % kTallySize] += static_cast<std::uint64_t>(tallies[i]);
  }
  if (total[kNotFiniteEntry] != 0) return {.finite = false};
  int top = kNotFiniteEntry - 1;
  while (top >= kLiveBins && total[top] == 0) --top;
  double squared_norm = 0;
  for (int bin = top - kLiveBins + 1; bin <= top; ++bin) {
    squared_norm += std::ldexp(static_cast<double>(total[bin]), (bin - kUnitBin) * kDigitBits);
  }
  return {.squared_norm = squared_norm};
}

Statistics read_tallies(const at::Tensor& tallies) {
  const at::Tensor host = tallies.is_cpu() ? tallies.contiguous() : tallies.cpu().contiguous();
  return read_tallies(
      std::span(host.const_data_ptr<std::int64_t>(), static_cast<std::size_t>(host.numel())));
}

void sum(Slice out, std::span<const Slice> pieces, const SumOptions& options) {
  require(!pieces.empty(), "there is nothing to sum");
  Operands operands(out);
  c10::SmallVector<Array, 16> arrays;
  for (const Slice& piece : pieces) {
    arrays.push_back(operands.array(piece, Access::read));
    require(arrays.back().dtype == arrays.front().dtype, "the pieces differ in dtype");
  }
  operands.run(SumPass{.size = operands.size(),
                       .out = operands.array(out, Access::write),
                       .pieces = arrays.data(),
                       .piece_count = static_cast<int>(arrays.size()),
                       .accumulate = options.accumulate,
                       .scale = options.scale,
                       .tally = options.tally ? operands.tally(*options.tally) : nullptr});
}

void measure(Slice values, const at::Tensor& tally) {
  Operands operands(values);
  operands.run(SumPass{.size = operands.size(),
                       .out = operands.array(values, Access::read),
                       .tally = operands.tally(tally)});
}

Coefficients coefficients_of(const UpdateRule& rule) {
  const auto single = [](double value) { return static_cast<float>(value); };
  const bool decoupled = rule.method == Method::adamw;
  Coefficients c{.adam = rule.method != Method::sgd,
                 .first_step = rule.step == 1,
                 .gradient_scale = single(rule.gradient_scale),
                 .coupled_decay = decoupled ? 0 : single(rule.weight_decay),
                 .weight_keep = decoupled ? single(1 - rule.lr * rule.weight_decay) : 1,
                 .first_keep = single(rule.momentum),
                 .step_size = single(rule.lr)};
  if (c.adam) {
    const auto step = static_cast<double>(rule.step);
    c.first_keep = single(rule.beta1);
    c.first_gain = single(1 - rule.beta1);
    c.second_keep = single(rule.beta2);
    c.second_gain = single(1 - rule.beta2);
    c.root_correction = single(1 / std::sqrt(1 - std::pow(rule.beta2, step)));
    c.eps = single(rule.eps);
    c.step_size = single(rule.lr / (1 - std::pow(rule.beta1, step)));
  }
  return c;
}

void update(const UpdateSlices& slices, const UpdateRule& rule) {
  require(rule.step >= 1, "updates are numbered from 1");
  Operands operands(slices.master);
  UpdatePass pass{.size = operands.size(),
                  .master = operands.floats(slices.master),
                  .gradient = operands.array(slices.gradient, Access::read),
                  .coefficients = coefficients_of(rule)};
  const bool adam = pass.coefficients.adam;
  if (adam || rule.momentum != 0) pass.first_moment = operands.floats(slices.first_moment);
  if (adam) pass.second_moment = operands.floats(slices.second_moment);
  if (present(slices.working)) pass.working = operands.array(slices.working, Access::write);
  operands.run(pass);
}

}  // namespace derail::kernels
