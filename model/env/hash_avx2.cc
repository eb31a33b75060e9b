// Compiled for AVX2 on x86-64, where xxHash's packaged library uses only SSE2 and is half as fast.
// It must use no inline function that another file has too, or the linker might keep this copy.

#define XXH_INLINE_ALL
#include "model/env/hash_avx2.h"

#include <xxhash.h>

namespace derail {

std::uint64_t hash_with_avx2(const char* bytes, std::size_t count, std::uint64_t seed) {
  return XXH3_64bits_withSeed(bytes, count, seed);
}

}  // namespace derail
