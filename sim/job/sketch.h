#pragma once

#include <array>
#include <bitset>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "model/text/json.h"

namespace derail::sim::job {

/// A parameter or a gradient of any size, as one number for each block of neighbouring elements:
/// a fixed random combination of them. So the sketch of a weighted sum is that sum of the sketches.
/// sim/job/python/observe/sketch.py makes them.
struct Sketch {
  static constexpr std::size_t kMostBlocks = 256;
  using Blocks = std::bitset<kMostBlocks>;

  /// Zero where not known.
  std::array<float, kMostBlocks> values{};
  /// A shard knows the blocks that lie wholly in it.
  Blocks known;
  /// The elements of the whole tensor.
  std::int64_t size = 0;
  bool is_whole = false;
  bool is_half_precision = false;

  /// Takes from `shard` the blocks that this does not know.
  void complete(const Sketch& shard);
  bool is_finite() const;
  double norm() const;
  /// An estimate of the root mean square of the tensor's elements.
  double typical_element() const;
};

/// Takes its values from the front of `payload`. Throws Error.
Sketch read_sketch(const Json& head, std::string_view& payload);

/// Over the blocks that both know: the norm of the difference, as a share of the larger norm.
double gap_between(const Sketch& one, const Sketch& other);

}  // namespace derail::sim::job
