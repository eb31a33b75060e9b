#pragma once

// The passes of kernels.h on raw memory, and what they do to one element. The CUDA kernels run
// these functions, and the CPU's vector code is tested against them. Nothing here needs LibTorch.

#include <cmath>
#include <cstdint>
#include <cstring>

#include "model/zero/kernels/kernels.h"

#ifdef __CUDACC__
#define DERAIL_ANY_DEVICE __host__ __device__ inline
#else
#define DERAIL_ANY_DEVICE inline
#endif

namespace derail::kernels {

enum class Dtype : std::uint8_t { fp32, bf16, fp16 };

struct Array {
  void* data = nullptr;
  Dtype dtype = Dtype::fp32;
};

struct SumPass {
  std::int64_t size = 0;
  Array out;
  /// With none, `out` is only measured.
  const Array* pieces = nullptr;
  int piece_count = 0;
  bool accumulate = false;
  float scale = 1;
  std::int64_t* tally = nullptr;
};

/// An UpdateRule, worked out once a call.
struct Coefficients {
  bool adam = false;
  bool first_step = false;
  float gradient_scale = 1;
  /// Decay that is added to the gradient, and the factor of decay that is not (AdamW's).
  float coupled_decay = 0;
  float weight_keep = 1;
  float first_keep = 0;
  float first_gain = 0;
  float second_keep = 0;
  float second_gain = 0;
  float root_correction = 1;
  float eps = 0;
  float step_size = 0;
};

Coefficients coefficients_of(const UpdateRule& rule);

struct UpdatePass {
  std::int64_t size = 0;
  float* master = nullptr;
  Array gradient;
  float* first_moment = nullptr;
  float* second_moment = nullptr;
  Array working;
  Coefficients coefficients;
};

void run_on_cpu(const SumPass& pass, int threads);
void run_on_cpu(const UpdatePass& pass, int threads);
/// `stream` is a cudaStream_t of the current device. Only CUDA builds define these.
void run_on_cuda(const SumPass& pass, void* stream);
void run_on_cuda(const UpdatePass& pass, void* stream);

/// Returns the new weight. It leaves alone a moment that the method does not have.
DERAIL_ANY_DEVICE float update_element(const Coefficients& c, float weight, float gradient,
                                       bool has_first_moment, float& first_moment,
                                       float& second_moment) {
  float direction = gradient * c.gradient_scale;
  if (c.coupled_decay != 0) direction = direction + c.coupled_decay * weight;
  if (c.adam) {
    first_moment = first_moment * c.first_keep + c.first_gain * direction;
    second_moment = second_moment * c.second_keep + c.second_gain * direction * direction;
    direction = first_moment / (sqrtf(second_moment) * c.root_correction + c.eps);
  } else if (has_first_moment) {
    if (!c.first_step) direction = first_moment * c.first_keep + direction;
    first_moment = direction;
  }
  return weight * c.weight_keep - c.step_size * direction;
}

// A tally is a binned sum, after Demmel and Nguyen, "Parallel Reproducible Summation" (2015). Each
// square is rounded to 24 bits and cut at fixed binary places into 24-bit digits, and each bin adds
// up one digit as an integer. Only the three bins down from the highest that is not empty are read,
// so a writer may drop whatever lies further below the largest value that it has seen.

inline constexpr int kDigitBits = 24;
inline constexpr float kDigitBase = 1 << kDigitBits;
/// The bin that counts ones. Bin b counts units of kDigitBase^(b - kUnitBin).
inline constexpr int kUnitBin = 12;
inline constexpr int kLiveBins = 3;
/// The last entry of a tally is not zero once it has seen an inf or a NaN.
inline constexpr int kNotFiniteEntry = kTallySize - 1;
inline constexpr std::uint32_t kMagnitudeMask = 0x7fffffff;
inline constexpr std::uint32_t kInfinityBits = 0x7f800000;

/// The bin of the leading digit of the square of a finite float, given as the bits of |x|.
DERAIL_ANY_DEVICE int leading_bin(std::uint32_t magnitude_bits) {
  const int exponent = static_cast<int>(magnitude_bits >> 23) - 127;
  const int bin = (2 * exponent + kUnitBin * kDigitBits) / kDigitBits;
  return bin < kLiveBins - 1 ? kLiveBins - 1 : bin;
}

/// The power of two by which to multiply a value so that its square is in the units of `bin`.
DERAIL_ANY_DEVICE float scale_for_bin(int bin) {
  const auto bits = static_cast<std::uint32_t>(127 - (bin - kUnitBin) * kDigitBits / 2) << 23;
  float scale = 0;
  memcpy(&scale, &bits, sizeof scale);
  return scale;
}

/// The live bins of one thread.
struct PartialTally {
  int top = kLiveBins - 1;
  /// digits[i] belongs to bin top - i.
  std::uint64_t digits[kLiveBins] = {};
  bool finite = true;

  DERAIL_ANY_DEVICE void raise_to(int bin) {
    for (; top < bin; ++top) {
      digits[2] = digits[1];
      digits[1] = digits[0];
      digits[0] = 0;
    }
  }

  template <int Count>
  DERAIL_ANY_DEVICE void add(const float (&values)[Count]) {
    static_assert(Count <= 1 << (32 - kDigitBits));
    std::uint32_t largest = 0;
    for (const float value : values) {
      std::uint32_t bits = 0;
      memcpy(&bits, &value, sizeof bits);
      bits &= kMagnitudeMask;
      largest = bits > largest ? bits : largest;
    }
    if (largest >= kInfinityBits) {
      finite = false;
      return;
    }
    raise_to(leading_bin(largest));
    std::uint32_t sums[kLiveBins] = {};
    for (const float value : values) {
      const float scaled = value * scale_for_bin(top);
      float rest = scaled * scaled;
      for (std::uint32_t& sum : sums) {
        const auto digit = static_cast<std::uint32_t>(rest);
        sum += digit;
        rest = (rest - static_cast<float>(digit)) * kDigitBase;
      }
    }
    for (int i = 0; i < kLiveBins; ++i) digits[i] += sums[i];
  }

  DERAIL_ANY_DEVICE void merge(PartialTally other) {
    raise_to(other.top);
    other.raise_to(top);
    for (int i = 0; i < kLiveBins; ++i) digits[i] += other.digits[i];
    finite = finite && other.finite;
  }

  /// Calls add_to(entry, amount) for what this adds to a tally.
  template <class AddTo>
  DERAIL_ANY_DEVICE void flush(AddTo add_to) const {
    for (int i = 0; i < kLiveBins; ++i) {
      if (digits[i] != 0) add_to(top - i, digits[i]);
    }
    if (!finite) add_to(kNotFiniteEntry, 1);
  }
};

}  // namespace derail::kernels
