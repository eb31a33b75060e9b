#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

namespace derail {

/// A hash of the bits of a tensor of any layout, on any device. `seed` chains hashes.
std::uint64_t hash_tensor(const at::Tensor& tensor, std::uint64_t seed = 0);

}  // namespace derail
