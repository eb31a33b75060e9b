#pragma once

// OPS: the calls of a training loop, written as words. docs/window.md lists them.

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace derail::props {

enum class OpKind : std::uint8_t {
  backward,
  step,
  zero_grad,
  boundary_on,
  boundary_off,
  no_sync_begin,
  no_sync_end,
  restart,
};

struct Op {
  OpKind kind = OpKind::backward;
  /// backward: some gradient is not finite.
  bool inf = false;
  /// zero_grad: `force`, and `set_to_none = false`.
  bool force = false;
  bool keep = false;
  /// step and zero_grad: called on the optimizer.
  bool optimizer = false;

  bool operator==(const Op&) const = default;
};

using Ops = std::vector<Op>;

inline constexpr std::size_t kMaxOps = 100'000;

/// Every op that has a word.
const Ops& all_ops();
std::string_view word_of(Op op);
std::string format_ops(std::span<const Op> ops);
/// The same for people: "2 x (backward step) zero_grad".
std::string summarize_ops(std::span<const Op> ops);

/// The words of `text`, `repeat` times over. Throws UsageError, as `op 2: <cause>`, for an unknown
/// word, a no_sync:end that ends nothing, no word at all, or more than kMaxOps.
Ops parse_ops(std::string_view text, std::size_t repeat = 1);

/// Whether parse_ops would accept them.
bool well_formed(std::span<const Op> ops);
std::size_t count_ops(std::span<const Op> ops, OpKind kind);

}  // namespace derail::props
