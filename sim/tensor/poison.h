#pragma once

namespace derail::sim {

/// All ones is NaN in every floating-point type.
inline constexpr char kPoison = '\xFF';

/// While it lives, every new CPU tensor of this thread starts as poison. Code that reads one before
/// writing it then goes wrong in every run, and not by what malloc happened to return.
///
/// The first one puts a thin layer over LibTorch's CPU allocator, for the life of the process.
class PoisonFreshTensors {
 public:
  PoisonFreshTensors();
  PoisonFreshTensors(const PoisonFreshTensors&) = delete;
  PoisonFreshTensors& operator=(const PoisonFreshTensors&) = delete;
  ~PoisonFreshTensors();
};

}  // namespace derail::sim
