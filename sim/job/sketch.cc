#include "sim/job/sketch.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "model/env/error.h"

namespace derail::sim::job {

void Sketch::complete(const Sketch& shard) {
  for (std::size_t block = 0; block < kMostBlocks; ++block) {
    if (!known[block]) values[block] = shard.values[block];
  }
  known |= shard.known;
  size = shard.size;
  is_half_precision |= shard.is_half_precision;
}

bool Sketch::is_finite() const { return std::isfinite(norm()); }

double Sketch::norm() const {
  double squares = 0;
  for (const double value : values) squares += value * value;
  return std::sqrt(squares);
}

double Sketch::typical_element() const {
  return known.none() ? 0 : norm() / std::sqrt(static_cast<double>(known.count()));
}

Sketch read_sketch(const Json& head, std::string_view& payload) {
  Sketch sketch{
      .size = head.at("size"), .is_whole = head.at("whole"), .is_half_precision = head.at("half")};
  const std::size_t first = head.at("first");
  const std::size_t count = head.at("bytes").get<std::size_t>() / sizeof(float);
  if (count == 0) return sketch;
  if (first + count > Sketch::kMostBlocks || count * sizeof(float) > payload.size()) {
    throw Error("a rank has sent a malformed sketch");
  }
  std::memcpy(&sketch.values[first], payload.data(), count * sizeof(float));
  payload.remove_prefix(count * sizeof(float));
  for (std::size_t block = first; block < first + count; ++block) sketch.known.set(block);
  return sketch;
}

double gap_between(const Sketch& one, const Sketch& other) {
  double difference = 0;
  std::array<double, 2> squares{};
  for (std::size_t block = 0; block < Sketch::kMostBlocks; ++block) {
    if (!one.known[block] || !other.known[block]) continue;
    const double first = one.values[block];
    const double second = other.values[block];
    difference += (first - second) * (first - second);
    squares[0] += first * first;
    squares[1] += second * second;
  }
  return difference == 0 ? 0 : std::sqrt(difference / std::ranges::max(squares));
}

}  // namespace derail::sim::job
