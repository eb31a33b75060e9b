#include "props/harness/draw.h"

#include <rapidcheck/Gen.h>
#include <rapidcheck/Random.h>
#include <rapidcheck/gen/Arbitrary.h>
#include <rapidcheck/gen/Numeric.h>

#include <cassert>
#include <numeric>

#include "model/env/hash.h"

namespace derail::props {

struct Draw::Source {
  rc::Random random;

  /// `size` scales the range from its low end: at 0, inRange gives only `least`.
  std::int64_t in_range(std::int64_t least, std::int64_t most, int size) {
    assert(least <= most);
    return rc::gen::inRange(least, most + 1)(random.split(), size).value();
  }
};

Draw::Draw(std::uint64_t seed, bool swarm)
    : source_(std::make_unique<Source>(rc::Random(seed))), seed_(seed), swarm_(swarm) {}

Draw::~Draw() = default;

std::int64_t Draw::between(std::int64_t least, std::int64_t most) {
  return source_->in_range(least, most, rc::kNominalSize);
}

std::int64_t Draw::small(std::int64_t least, std::int64_t most) {
  const auto size = static_cast<int>(between(10, rc::kNominalSize * 5 / 4));
  return source_->in_range(least, most, std::min(size, rc::kNominalSize));
}

bool Draw::chance(double probability) {
  constexpr std::int64_t kScale = 1 << 30;
  return static_cast<double>(between(0, kScale - 1)) < probability * kScale;
}

std::size_t Draw::weighted(const std::vector<int>& weights) {
  std::int64_t left = between(0, std::accumulate(weights.begin(), weights.end(), 0) - 1);
  std::size_t index = 0;
  while (left >= weights[index]) left -= weights[index++];
  return index;
}

bool Draw::allows(std::string_view feature) const {
  return !swarm_ || hash_bytes(feature, seed_) % 2 == 0;
}

}  // namespace derail::props
