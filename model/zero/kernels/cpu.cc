// The passes in Highway, compiled once for each instruction set and chosen at run time. To keep the
// build short, dtypes are branches inside the loops, except where a sum has only one.

#include <algorithm>
#include <atomic>

#include "model/zero/kernels/passes.h"

// AVX-512, AVX2 and the baseline are enough, and each further target costs build time.
#undef HWY_DISABLED_TARGETS
#define HWY_DISABLED_TARGETS \
  (~(HWY_AVX3 | HWY_AVX2 | HWY_SSE2 | HWY_NEON_WITHOUT_AES | HWY_EMU128 | HWY_SCALAR))
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "model/zero/kernels/cpu.cc"
#include <hwy/cache_control.h>
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace derail::kernels::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

using FloatTag = hn::ScalableTag<float>;
using Floats = hn::Vec<FloatTag>;
using Words = hn::Vec<hn::RebindToUnsigned<FloatTag>>;
constexpr FloatTag kFloats;
constexpr hn::RebindToUnsigned<FloatTag> kWords;
constexpr hn::RebindToSigned<FloatTag> kInts;
constexpr hn::Rebind<std::uint16_t, FloatTag> kShorts;
constexpr hn::Rebind<hwy::float16_t, FloatTag> kHalves;
constexpr std::int64_t kLanes = hn::MaxLanes(kFloats);

/// The upper halves are the nearest bf16, except of a NaN. By hand, because the instructions for
/// bf16 flush subnormals on the CPUs that have them.
HWY_INLINE Words rounded_to_bf16(Floats values) {
  const Words bits = hn::BitCast(kWords, values);
  const Words odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(kWords, 1));
  return bits + odd + hn::Set(kWords, 0x7fff);
}

/// A loop that is busy with arithmetic has too few loads under way to keep the memory busy.
constexpr std::int64_t kPrefetchElements = 512;
/// The sum of bf16 gets through its elements faster than any other loop, so it looks further ahead.
constexpr std::int64_t kPairPrefetchElements = 1536;

/// One vector's worth of every array: `count` elements from `first`, kLanes unless `Partial`.
template <bool Partial>
struct Place {
  std::int64_t first;
  std::size_t count;

  template <class Tag>
  HWY_INLINE hn::Vec<Tag> read(Tag tag, const void* data) const {
    const auto* from = static_cast<const hn::TFromD<Tag>*>(data) + first;
    return Partial ? hn::LoadN(tag, from, count) : hn::LoadU(tag, from);
  }

  template <class Tag>
  HWY_INLINE void write(Tag tag, hn::Vec<Tag> values, void* data) const {
    auto* to = static_cast<hn::TFromD<Tag>*>(data) + first;
    Partial ? hn::StoreN(values, tag, to, count) : hn::StoreU(values, tag, to);
  }

  HWY_INLINE void prefetch(const Array& array) const {
    const std::int64_t element_bytes = array.dtype == Dtype::fp32 ? 4 : 2;
    hwy::Prefetch(static_cast<const char*>(array.data) +
                  (first + kPrefetchElements) * element_bytes);
  }

  HWY_INLINE Floats load(const Array& array) const {
    if (array.dtype == Dtype::fp32) return read(kFloats, array.data);
    const auto shorts = read(kShorts, array.data);
    const Words high = hn::ShiftLeft<16>(hn::PromoteTo(kWords, shorts));
    if (array.dtype == Dtype::bf16) return hn::BitCast(kFloats, high);
    const Floats values = hn::PromoteTo(kFloats, hn::BitCast(kHalves, shorts));
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
    return values;
#else
    // Where Highway emulates this conversion, it reads inf and NaN as large numbers.
    const Words exponent = hn::Set(kWords, 0x7c000000);
    const auto special = hn::Eq(hn::And(high, exponent), exponent);
    return hn::Or(
        values, hn::BitCast(kFloats, hn::IfThenElseZero(special, hn::Set(kWords, kInfinityBits))));
#endif
  }

  /// Returns the values as stored.
  HWY_INLINE Floats store(Floats values, const Array& array) const {
    if (array.dtype == Dtype::fp32) {
      write(kFloats, values, array.data);
      return values;
    }
    if (array.dtype == Dtype::fp16) {
      write(kShorts, hn::BitCast(kShorts, hn::DemoteTo(kHalves, values)), array.data);
      return load(array);
    }
    const Words nearest = hn::ShiftRight<16>(rounded_to_bf16(values));
    const auto nan = hn::RebindMask(kWords, hn::IsNaN(values));
    const Words stored = hn::IfThenElse(nan, hn::Set(kWords, 0x7fc0), nearest);
    write(kShorts, hn::TruncateTo(kShorts, stored), array.data);
    return hn::BitCast(kFloats, hn::ShiftLeft<16>(stored));
  }
};

template <class Body>
HWY_INLINE void for_each_place(std::int64_t begin, std::int64_t end, Body& body) {
  for (; begin + kLanes <= end; begin += kLanes) body(Place<false>{begin, kLanes});
  if (begin < end) body(Place<true>{begin, static_cast<std::size_t>(end - begin)});
}

/// So few that a 32-bit lane cannot overflow with 24-bit digits, and that a block stays in cache.
constexpr std::int64_t kBlock = 256 * kLanes;

/// The digits of a sum of bf16 are taken this many elements behind it. In step, the two would be
/// one chain of operations, too long for the CPU to overlap with the next vector's.
constexpr std::int64_t kMeasureLag = 8 * kLanes;

using Shorts = hn::Vec<hn::Repartition<std::uint16_t, FloatTag>>;
constexpr hn::DFromV<Shorts> kAllShorts;

/// A whole vector of bf16, as its elements at even and at odd places. Their floats are a shift or a
/// mask away, where other dtypes need shuffles.
struct Pair {
  static HWY_INLINE Pair of(Shorts elements) {
    const Words words = hn::BitCast(kWords, elements);
    return {hn::BitCast(kFloats, hn::ShiftLeft<16>(words)),
            hn::BitCast(kFloats, hn::And(words, hn::Set(kWords, 0xffff0000)))};
  }

  HWY_INLINE Pair operator+(const Pair& other) const {
    return {even + other.even, odd + other.odd};
  }

  /// As rounded_to_bf16, for both at once.
  HWY_INLINE Shorts rounded() const {
    const Words first = hn::BitCast(kWords, even);
    const Words second = hn::BitCast(kWords, odd);
    const auto join = [](Words lower, Words upper) HWY_ATTR {
      return hn::OddEven(hn::BitCast(kAllShorts, upper), hn::BitCast(kAllShorts, lower));
    };
    const Shorts kept = join(hn::ShiftRight<16>(first), second);
    const Shorts dropped = join(first, hn::ShiftLeft<16>(second));
    const Shorts one = hn::Set(kAllShorts, 1);
    // With the last bit that is kept, a tie is above half only if that bit is odd.
    const auto up = hn::Gt(hn::OrAnd(dropped, kept, one), hn::Set(kAllShorts, 0x8000));
    return hn::MaskedAddOr(kept, up, kept, one);
  }

  Floats even;
  Floats odd;
};

/// PartialTally::add in each lane, on the guess that no square is above bin `top`.
class Digits {
 public:
  HWY_INLINE explicit Digits(int top) : to_units_(hn::Set(kFloats, scale_for_bin(top))) {}

  HWY_INLINE void add(Floats values) {
    const Floats base = hn::Set(kFloats, kDigitBase);
    const Floats scaled = values * to_units_;
    // No digit waits for the one before. Every step after the square is exact.
    const Floats square = scaled * scaled;
    const Floats shifted = square * base;
    const Floats shifted_twice = square * hn::Set(kFloats, kDigitBase * kDigitBase);
    high_ = high_ + whole_part(square);
    middle_ = middle_ + whole_part(hn::NegMulAdd(hn::Floor(square), base, shifted));
    low_ = low_ + whole_part(hn::NegMulAdd(hn::Floor(shifted), base, shifted_twice));
  }

  HWY_INLINE void add_to(PartialTally& tally) const {
    tally.digits[0] += total(high_);
    tally.digits[1] += total(middle_);
    tally.digits[2] += total(low_);
  }

 private:
  /// Out of range only after a wrong guess, whose digits are thrown away.
  static HWY_INLINE Words whole_part(Floats values) {
    return hn::BitCast(kWords, hn::ConvertInRangeTo(kInts, values));
  }

  static HWY_INLINE std::uint64_t total(Words lanes) {
    return hn::ReduceSum(hn::Repartition<std::uint64_t, FloatTag>(), hn::SumsOf2(lanes));
  }

  Floats to_units_;
  // An array would be kept in memory, not in registers.
  Words high_ = hn::Zero(kWords);
  Words middle_ = hn::Zero(kWords);
  Words low_ = hn::Zero(kWords);
};

/// Sums one block, and takes the digits of its squares on the guess that none is above bin `top`.
/// `Only` is the dtype of all its arrays, if they have one.
template <Dtype... Only>
struct SumBlock {
  HWY_INLINE SumBlock(const SumPass& sum, int top) : pass(sum), digits(top) {}

  static HWY_INLINE Array typed(Array array) {
    ((array.dtype = Only), ...);
    return array;
  }

  template <bool Partial>
  HWY_INLINE void operator()(Place<Partial> place) {
    const Array out = typed(pass.out);
    Floats values = place.load(pass.piece_count > 0 ? typed(pass.pieces[0]) : out);
    if (pass.piece_count > 0) {
      for (int i = 1; i < pass.piece_count; ++i)
        values = values + place.load(typed(pass.pieces[i]));
      values = values * hn::Set(kFloats, pass.scale);
      if (pass.accumulate) values = place.load(out) + values;
      values = place.store(values, out);
    }
    if (pass.tally == nullptr) return;
    largest = hn::Max(largest, hn::BitCast(kWords, hn::Abs(values)));
    digits.add(values);
  }

  /// Does the whole vectors of two or more pieces of bf16 from `begin`. Returns where it stopped.
  HWY_INLINE std::int64_t sum_pairs(std::int64_t begin, std::int64_t end) {
    const Floats scale = hn::Set(kFloats, pass.scale);
    const bool is_scaled = pass.scale != 1;
    // Or they would be read again after each store.
    const Array leading[] = {pass.pieces[0], pass.pieces[1]};
    Shorts most = hn::Zero(kAllShorts);
    const std::int64_t first = begin;
    std::int64_t measured = first;
    for (; begin + 2 * kLanes <= end; begin += 2 * kLanes) {
      const auto reach = [&](const Array& array) HWY_ATTR {
        std::uint16_t* elements = static_cast<std::uint16_t*>(array.data) + begin;
        hwy::Prefetch(elements + kPairPrefetchElements);
        return elements;
      };
      const auto load = [&](const Array& array)
                            HWY_ATTR { return Pair::of(hn::LoadU(kAllShorts, reach(array))); };
      Pair sum = load(leading[0]) + load(leading[1]);
      for (int i = 2; i < pass.piece_count; ++i) sum = sum + load(pass.pieces[i]);
      if (is_scaled) sum = {sum.even * scale, sum.odd * scale};
      if (pass.accumulate) sum = load(pass.out) + sum;
      const Shorts stored = sum.rounded();
      hn::StoreU(stored, kAllShorts, reach(pass.out));
      most = hn::Max(most, hn::And(stored, hn::Set(kAllShorts, 0x7fff)));
      if (pass.tally != nullptr && begin >= first + kMeasureLag) measured = measure_pair(measured);
    }
    while (pass.tally != nullptr && measured < begin) measured = measure_pair(measured);
    const std::uint32_t magnitude = std::uint32_t{hn::ReduceMax(kAllShorts, most)} << 16;
    if (pass.tally != nullptr) largest = hn::Set(kWords, magnitude);
    // A NaN that came from bf16 survives the rounding, but not yet as the one NaN that is stored.
    for (std::int64_t at = first; magnitude > kInfinityBits && at < begin; at += kLanes) {
      const Place<false> place{at, kLanes};
      place.store(place.load(typed(pass.out)), typed(pass.out));
    }
    return begin;
  }

  /// Takes the digits of one whole vector of bf16. Returns where the next begins.
  HWY_INLINE std::int64_t measure_pair(std::int64_t first) {
    const auto* elements = static_cast<const std::uint16_t*>(pass.out.data) + first;
    const Pair values = Pair::of(hn::LoadU(kAllShorts, elements));
    digits.add(values.even);
    digits.add(values.odd);
    return first + 2 * kLanes;
  }

  SumPass pass;
  Digits digits;
  Words largest = hn::Zero(kWords);
};

template <Dtype... Only>
PartialTally sum_blocks(const SumPass& pass, std::int64_t begin, std::int64_t end) {
  PartialTally tally;
  bool summed = false;
  while (begin < end) {
    SumBlock<Only...> block(pass, tally.top);
    if (summed) block.pass.piece_count = 0;
    const std::int64_t block_end = std::min(end, begin + kBlock);
    std::int64_t rest = begin;
    if constexpr ((false || ... || (Only == Dtype::bf16))) {
      if (block.pass.piece_count > 1 && !std::isnan(pass.scale)) {
        rest = block.sum_pairs(begin, block_end);
      }
    }
    for_each_place(rest, block_end, block);
    const std::uint32_t largest = hn::ReduceMax(kWords, block.largest);
    // After a wrong guess, which is rare, the same block is measured again.
    summed = largest < kInfinityBits && leading_bin(largest) > tally.top;
    if (summed) {
      tally.raise_to(leading_bin(largest));
      continue;
    }
    if (largest >= kInfinityBits) {
      tally.finite = false;
    } else if (largest != 0) {
      block.digits.add_to(tally);
    }
    begin += kBlock;
  }
  return tally;
}

PartialTally sum_range(const SumPass& pass, std::int64_t begin, std::int64_t end) {
  const Dtype dtype = pass.out.dtype;
  if (pass.piece_count > 0 && pass.pieces[0].dtype != dtype) return sum_blocks<>(pass, begin, end);
  if (dtype == Dtype::fp32) return sum_blocks<Dtype::fp32>(pass, begin, end);
  if (dtype == Dtype::bf16) return sum_blocks<Dtype::bf16>(pass, begin, end);
  return sum_blocks<Dtype::fp16>(pass, begin, end);
}

/// update_element, a vector at a time.
struct Updater {
  static HWY_INLINE Floats all(float value) { return hn::Set(kFloats, value); }

  template <bool Partial>
  HWY_INLINE void operator()(Place<Partial> place) const {
    const Coefficients& c = pass.coefficients;
    place.prefetch(pass.gradient);
    place.prefetch({pass.master, Dtype::fp32});
    if (c.adam) {
      place.prefetch({pass.first_moment, Dtype::fp32});
      place.prefetch({pass.second_moment, Dtype::fp32});
    }
    Floats weight = place.read(kFloats, pass.master);
    Floats direction = place.load(pass.gradient) * all(c.gradient_scale);
    if (c.coupled_decay != 0) direction = direction + all(c.coupled_decay) * weight;
    if (c.adam) {
      // Both are read before either is written. Large arrays begin at the same place in a page, so
      // the CPU would take the one for the other, and wait.
      const Floats first = place.read(kFloats, pass.first_moment) * all(c.first_keep) +
                           all(c.first_gain) * direction;
      const Floats second = place.read(kFloats, pass.second_moment) * all(c.second_keep) +
                            all(c.second_gain) * direction * direction;
      place.write(kFloats, first, pass.first_moment);
      place.write(kFloats, second, pass.second_moment);
      direction = first / (hn::Sqrt(second) * all(c.root_correction) + all(c.eps));
    } else if (pass.first_moment != nullptr) {
      if (!c.first_step) {
        direction = place.read(kFloats, pass.first_moment) * all(c.first_keep) + direction;
      }
      place.write(kFloats, direction, pass.first_moment);
    }
    weight = weight * all(c.weight_keep) - all(c.step_size) * direction;
    place.write(kFloats, weight, pass.master);
    if (pass.working.data != nullptr) place.store(weight, pass.working);
  }

  UpdatePass pass;
};

void update_range(const UpdatePass& pass, std::int64_t begin, std::int64_t end) {
  const Updater updater{pass};
  for_each_place(begin, end, updater);
}

}  // namespace derail::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace derail::kernels {
namespace {

HWY_EXPORT(sum_range);
HWY_EXPORT(update_range);

/// Below this many elements a thread, waking one costs more than it saves.
constexpr std::int64_t kGrain = std::int64_t{1} << 16;

template <class Body>
void split_among(int threads, std::int64_t size, const Body& body) {
  const int parts = static_cast<int>(std::min<std::int64_t>(threads, size / kGrain));
  if (parts <= 1) return body(0, size);
  // Whole cache lines, so that no two threads write to one.
  const std::int64_t share = (size / parts / 64 + 1) * 64;
#pragma omp parallel for num_threads(parts)
  for (int part = 0; part < parts; ++part) body(part * share, std::min(size, (part + 1) * share));
}

}  // namespace

void run_on_cpu(const SumPass& pass, int threads) {
  split_among(threads, pass.size, [&](std::int64_t begin, std::int64_t end) {
    HWY_DYNAMIC_DISPATCH(sum_range)(pass, begin, end).flush([&](int entry, std::uint64_t amount) {
      std::atomic_ref(pass.tally[entry])
          .fetch_add(static_cast<std::int64_t>(amount), std::memory_order_relaxed);
    });
  });
}

void run_on_cpu(const UpdatePass& pass, int threads) {
  split_among(threads, pass.size, [&](std::int64_t begin, std::int64_t end) {
    HWY_DYNAMIC_DISPATCH(update_range)(pass, begin, end);
  });
}

}  // namespace derail::kernels
#endif
