#pragma once

#include <cstddef>
#include <cstdint>

namespace derail {

/// As hash_bytes. On x86-64, only for a CPU that has AVX2.
std::uint64_t hash_with_avx2(const char* bytes, std::size_t count, std::uint64_t seed);

}  // namespace derail
