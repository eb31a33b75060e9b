#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <string_view>
#include <vector>

namespace derail::props {

/// Seeded values from RapidCheck's generators. Its templates stay behind this class because they
/// are slow to compile; its shrinking is not used because that has no budget and drifts from one
/// failure to another.
class Draw {
 public:
  /// With `swarm`, each feature is on or off for the whole run.
  Draw(std::uint64_t seed, bool swarm);
  ~Draw();

  /// Both ends included.
  std::int64_t between(std::int64_t least, std::int64_t most);
  /// The same range, with small values more likely.
  std::int64_t small(std::int64_t least, std::int64_t most);
  bool chance(double probability);
  /// An index, as likely as its weight. Some weight must be above 0.
  std::size_t weighted(const std::vector<int>& weights);

  template <typename T>
  T one_of(std::initializer_list<T> values) {
    return values.begin()[between(0, static_cast<std::int64_t>(values.size()) - 1)];
  }
  template <typename T>
  const T& one_of(const std::vector<T>& values) {
    return values[between(0, static_cast<std::int64_t>(values.size()) - 1)];
  }

  /// Whether this run may use a kind of call or fault. Always true without swarm, and the same
  /// each time for one name. Leaving kinds out lets the rest reach depths that a full mix never
  /// does (Groce et al., "Swarm Testing", ISSTA 2012).
  bool allows(std::string_view feature) const;

 private:
  struct Source;
  std::unique_ptr<Source> source_;
  std::uint64_t seed_;
  bool swarm_;
};

}  // namespace derail::props
