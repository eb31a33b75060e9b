#pragma once

// What one thread of a CUDA kernel does. It is plain C++, so that tests can run a grid on the CPU.

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "model/zero/kernels/passes.h"

namespace derail::kernels {

/// The most that one instruction loads or stores.
inline constexpr int kWidestBytes = 16;

/// The elements that a thread takes at a time from arrays of these two types.
template <class A, class B>
inline constexpr int kPackSize = kWidestBytes / (sizeof(A) > sizeof(B) ? sizeof(A) : sizeof(B));

struct GridThread {
  std::int64_t index = 0;
  std::int64_t count = 1;
};

/// Consecutive elements, which move in one instruction if their address allows. The arrays of a
/// pass may each start anywhere, so it may allow that for some and not for others.
template <class Element, int Size>
struct alignas(Size * sizeof(Element)) Pack {
  static DERAIL_ANY_DEVICE bool is_aligned(const Element* address) {
    return reinterpret_cast<std::uintptr_t>(address) / sizeof(Element) % Size == 0;
  }

  static DERAIL_ANY_DEVICE Pack load(const void* array, std::int64_t first) {
    const Element* from = static_cast<const Element*>(array) + first;
    if (is_aligned(from)) return *reinterpret_cast<const Pack*>(from);
    Pack pack;
    for (int i = 0; i < Size; ++i) pack.elements[i] = from[i];
    return pack;
  }

  DERAIL_ANY_DEVICE void store(void* array, std::int64_t first) const {
    Element* to = static_cast<Element*>(array) + first;
    if (is_aligned(to)) return store_whole(to);
    for (int i = 0; i < Size; ++i) to[i] = elements[i];
  }

  DERAIL_ANY_DEVICE void store_whole(Element* to) const {
#ifdef __CUDA_ARCH__
    // nvcc may split a plain assignment, to share a part of it with the unaligned branch.
    if constexpr (Size > 1) {
      std::conditional_t<sizeof(Pack) == sizeof(uint4), uint4, uint2> words;
      static_assert(sizeof words == sizeof(Pack));
      memcpy(&words, this, sizeof words);
      __stwb(reinterpret_cast<decltype(words)*>(to), words);
    } else {
      *to = elements[0];
    }
#else
    *reinterpret_cast<Pack*>(to) = *this;
#endif
  }

  /// Rounds to the nearest.
  template <class Other>
  DERAIL_ANY_DEVICE Pack<Other, Size> as() const {
    Pack<Other, Size> pack;
    for (int i = 0; i < Size; ++i) pack.elements[i] = static_cast<Other>(elements[i]);
    return pack;
  }

  DERAIL_ANY_DEVICE void add_to(Pack<float, Size>& sums) const {
    for (int i = 0; i < Size; ++i) sums.elements[i] += static_cast<float>(elements[i]);
  }

  Element elements[Size];
};

/// Gives `thread` its share of `size` elements, as calls of `body.run<N>(first)`. N is `Size` where
/// `array` has a whole, aligned pack, and 1 before the first of those and after the last.
template <int Size, class Element, class Body>
DERAIL_ANY_DEVICE void for_each_pack(const Element* array, std::int64_t size, GridThread thread,
                                     Body& body) {
  const auto before_aligned = static_cast<std::int64_t>(
      -(reinterpret_cast<std::uintptr_t>(array) / sizeof(Element)) % Size);
  const std::int64_t head = before_aligned < size ? before_aligned : size;
  const std::int64_t packed = (size - head) / Size * Size;
  for (std::int64_t at = thread.index * Size; at < packed; at += thread.count * Size) {
    body.template run<Size>(head + at);
  }
  for (std::int64_t at = thread.index; at < size - packed; at += thread.count) {
    body.template run<1>(at < head ? at : packed + at);
  }
}

template <class Out, class Piece>
struct SumThread {
  template <int Size>
  DERAIL_ANY_DEVICE void run(std::int64_t first) {
    const auto out = pass.piece_count > 0 ? sum<Size>(first) : load_out<Size>(first);
    if (pass.piece_count > 0) out.store(pass.out.data, first);
    if (pass.tally != nullptr) tally.add(out.template as<float>().elements);
  }

  template <int Size>
  DERAIL_ANY_DEVICE Pack<Out, Size> load_out(std::int64_t first) const {
    return Pack<Out, Size>::load(pass.out.data, first);
  }

  template <int Size>
  DERAIL_ANY_DEVICE Pack<Out, Size> sum(std::int64_t first) const {
    using Input = Pack<Piece, Size>;
    // A thread stalls at its first use of a load, so these all start before that.
    const Input leading = Input::load(pieces[0].data, first);
    const Input second = pass.piece_count > 1 ? Input::load(pieces[1].data, first) : Input{};
    const auto held = pass.accumulate ? load_out<Size>(first) : Pack<Out, Size>{};
    Pack<float, Size> sums = leading.template as<float>();
    if (pass.piece_count > 1) second.add_to(sums);
    for (int i = 2; i < pass.piece_count; ++i) Input::load(pieces[i].data, first).add_to(sums);
    for (float& value : sums.elements) value *= pass.scale;
    if (pass.accumulate) held.add_to(sums);
    return sums.template as<Out>();
  }

  const SumPass& pass;
  const Array* pieces;
  PartialTally tally;
};

/// `pieces` stands for the pass's own, which a GPU cannot read. Returns what the thread has seen.
template <class Out, class Piece>
DERAIL_ANY_DEVICE PartialTally sum_as_thread(const SumPass& pass, const Array* pieces,
                                             GridThread thread) {
  SumThread<Out, Piece> body{pass, pieces, {}};
  for_each_pack<kPackSize<Out, Piece>>(static_cast<Out*>(pass.out.data), pass.size, thread, body);
  return body.tally;
}

template <class Gradient, class Working>
struct UpdateThread {
  template <int Size>
  DERAIL_ANY_DEVICE void run(std::int64_t first) const {
    using Floats = Pack<float, Size>;
    const bool has_first = pass.first_moment != nullptr;
    const bool has_second = pass.second_moment != nullptr;
    const auto gradient = Pack<Gradient, Size>::load(pass.gradient.data, first);
    Floats weights = Floats::load(pass.master, first);
    Floats firsts = has_first ? Floats::load(pass.first_moment, first) : Floats{};
    Floats seconds = has_second ? Floats::load(pass.second_moment, first) : Floats{};
    for (int i = 0; i < Size; ++i) {
      weights.elements[i] = update_element(pass.coefficients, weights.elements[i],
                                           static_cast<float>(gradient.elements[i]), has_first,
                                           firsts.elements[i], seconds.elements[i]);
    }
    weights.store(pass.master, first);
    if (has_first) firsts.store(pass.first_moment, first);
    if (has_second) seconds.store(pass.second_moment, first);
    if (pass.working.data != nullptr)
      weights.template as<Working>().store(pass.working.data, first);
  }

  const UpdatePass& pass;
};

template <class Gradient, class Working>
DERAIL_ANY_DEVICE void update_as_thread(const UpdatePass& pass, GridThread thread) {
  const UpdateThread<Gradient, Working> body{pass};
  for_each_pack<kPackSize<float, Gradient>>(pass.master, pass.size, thread, body);
}

/// Chooses the element types of a pass. `Bf16` and `Fp16` convert to and from float.
template <class Bf16, class Fp16>
struct ElementTypes {
  /// Calls `action` with a value of the type of `out`, and one of the type of the pieces.
  template <class Action>
  static void of(const SumPass& pass, const Action& action) {
    of(pass.out.dtype, pass.piece_count > 0 ? pass.pieces[0].dtype : pass.out.dtype, action);
  }

  /// The same for the gradient and the working weights.
  template <class Action>
  static void of(const UpdatePass& pass, const Action& action) {
    of(pass.gradient.dtype, pass.working.dtype, action);
  }

 private:
  template <class Action>
  static void of(Dtype first, Dtype second, const Action& action) {
    of(first, [&](auto one) { of(second, [&](auto other) { action(one, other); }); });
  }

  template <class Action>
  static void of(Dtype dtype, const Action& action) {
    if (dtype == Dtype::fp32) return action(float{});
    if (dtype == Dtype::bf16) return action(Bf16{});
    action(Fp16{});
  }
};

}  // namespace derail::kernels
