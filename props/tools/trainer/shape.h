#pragma once

#include <cstdint>

namespace derail::props {

struct TransformerShape {
  std::int64_t layers = 2;
  /// A multiple of `heads`.
  std::int64_t width = 64;
  std::int64_t heads = 4;
  /// How many bytes it can look at.
  std::int64_t context = 64;
};

}  // namespace derail::props
