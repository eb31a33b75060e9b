#include "props/tools/run/checks/same_as/products.h"

#include <algorithm>
#include <cmath>

namespace derail::props::job {
namespace {

/// Fewer may point the same way by chance.
constexpr std::size_t kLeastNumbers = 4;
constexpr double kSameFactor = 0.02;

}  // namespace

using sim::job::Sketch;
using sim::job::Sketches;

double elements_in_block(const Sketch& sketch) {
  return std::ceil(static_cast<double>(sketch.size) / Sketch::kMostBlocks);
}

Products::Products(const Sketches& one, const Sketches& other) {
  for (const auto& [name, first] : one) {
    const auto second = other.find(name);
    if (second != other.end() && second->second.size == first.size) add(first, second->second);
  }
}

void Products::add(const Sketch& first, const Sketch& second) {
  ++parameters;
  const double elements = elements_in_block(first);
  for (std::size_t block = 0; block < Sketch::kMostBlocks; ++block) {
    if (!first.known[block] || !second.known[block]) continue;
    const double x = first.values[block];
    const double y = second.values[block];
    numbers += x != 0 ? 1 : 0;
    own += elements * x * x;
    theirs += elements * y * y;
    mixed += elements * x * y;
    difference += elements * (x - y) * (x - y);
  }
}

double Products::gap() const {
  return difference == 0 ? 0 : std::sqrt(difference / std::max(own, theirs));
}

bool Products::is_only_scaled(double tolerance) const {
  return numbers >= kLeastNumbers && theirs > 0 &&
         1 - mixed * mixed / (own * theirs) <= tolerance * tolerance;
}

std::vector<DifferingGroup> differing_parameters(const Sketches& one, const Sketches& other,
                                                 double least_gap, double faint) {
  double largest = 0;
  for (const auto& [name, sketch] : one) largest = std::max(largest, sketch.typical_element());
  std::vector<DifferingGroup> groups;
  for (const auto& [name, first] : one) {
    const auto second = other.find(name);
    if (second == other.end() || second->second.size != first.size) continue;
    Products products;
    products.add(first, second->second);
    const double size = std::max(first.typical_element(), second->second.typical_element());
    if (!(products.gap() > least_gap) || size < faint * largest) continue;
    const double factor = products.is_only_scaled(products.gap() / 10) ? products.factor() : 0;
    const auto alike = std::ranges::find_if(groups, [&](const DifferingGroup& group) {
      return std::abs(group.factor - factor) <= kSameFactor * std::abs(factor);
    });
    DifferingGroup& group = alike == groups.end() ? groups.emplace_back() : *alike;
    group.names.push_back(name);
    group.factor = factor;
    group.largest_gap = std::max(group.largest_gap, products.gap());
  }
  std::ranges::stable_sort(groups, std::greater(), &DifferingGroup::largest_gap);
  return groups;
}

}  // namespace derail::props::job
