#pragma once

#include <cstdint>

namespace derail::sim {

/// SplitMix64 (Steele, Lea and Flood, OOPSLA 2014). Unlike the standard distributions, it gives the
/// same numbers with every standard library.
class SplitMix {
 public:
  explicit SplitMix(std::uint64_t seed) : state_(seed) {}

  std::uint64_t next() {
    std::uint64_t bits = state_ += 0x9E3779B97F4A7C15;
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
    return bits ^ bits >> 31;
  }
  std::uint64_t below(std::uint64_t bound) { return next() % bound; }

 private:
  std::uint64_t state_;
};

/// A seed that depends on both.
inline std::uint64_t mix_seeds(std::uint64_t a, std::uint64_t b) {
  return SplitMix(SplitMix(a).next() ^ b).next();
}

}  // namespace derail::sim
