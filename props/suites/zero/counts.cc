#include "props/suites/zero/counts.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>

namespace derail::props {
namespace {

/// A gradient is a small whole number through every sum, but dividing by gas, the world size and
/// the loss scale rounds it in fp32 a few times, by 2^-24 each. Counts are read to this step.
constexpr double kCountStep = 0x1p-16;

/// A weight, and a cell of it.
using Cell = std::pair<std::size_t, std::int64_t>;

/// How many uses in a micro-batch give each cell its gradient.
std::map<Cell, int> cells_of(const ModelLayout& layout, int micro_batch) {
  std::map<Cell, int> uses;
  for (int rank = 0; rank < layout.world; ++rank) {
    for (const std::size_t layer : layout.path(rank, micro_batch)) {
      const std::size_t weight = layout.layers[layer].weight;
      const std::int64_t element = (std::int64_t{micro_batch} * layout.world) + rank;
      if (layout.parameters[weight].trainable) ++uses[{weight, element}];
    }
  }
  return uses;
}

std::string describe_times(const std::vector<double>& counts) {
  if (counts == std::vector{1.0}) return "once";
  if (counts == std::vector{2.0}) return "twice";
  return fmt::format("({:.5g} times{})", fmt::join(counts, " or "),
                     counts.size() > 1 ? ", by rank or shard" : "");
}

}  // namespace

CountReading read_counts(const ZeroPlan& plan, const Weights& before, const Row& row) {
  const ModelLayout& layout = plan.layout;
  CountReading reading;
  std::map<int, std::map<Cell, float>> moved;
  for (const Observation& observation : row) {
    for (const WeightChange& change : observation.changes) {
      const std::int64_t micro_batch = change.element / layout.world;
      if (layout.parameters[change.parameter].is_bias ||
          micro_batch >= std::ssize(plan.amplitudes)) {
        if (!reading.stray) reading.stray = change;
      } else {
        moved[static_cast<int>(micro_batch)][{change.parameter, change.element}] = change.value;
      }
    }
  }

  for (auto& [micro_batch, values] : moved) {
    std::set<double> counts;
    for (const auto& [cell, uses] : cells_of(layout, micro_batch)) {
      const double old_value = before[cell.first][cell.second];
      const auto value = values.extract(cell);
      const double count = (value ? old_value - value.mapped() : 0) * layout.world /
                           (uses * plan.amplitudes[micro_batch]);
      counts.insert(std::isnan(count) ? std::numeric_limits<double>::infinity()
                                      : std::round(count / kCountStep) * kCountStep);
    }
    if (!counts.empty()) reading.counts[micro_batch].assign(counts.begin(), counts.end());
    if (!values.empty() && !reading.stray) {
      const auto& [cell, value] = *values.begin();
      reading.stray = {.parameter = cell.first, .element = cell.second, .value = value};
    }
  }
  return reading;
}

Counts counts_of_one(const ZeroPlan& plan, std::span<const int> micro_batches) {
  Counts counts;
  for (const int micro_batch : micro_batches) {
    if (!cells_of(plan.layout, micro_batch).empty()) counts[micro_batch] = {1};
  }
  return counts;
}

std::string describe_counts(const Counts& counts) {
  if (counts.empty()) return "nothing";
  std::vector<std::string> groups;
  for (auto first = counts.begin(); first != counts.end();) {
    std::vector<int> numbers;
    auto next = first;
    for (; next != counts.end() && next->second == first->second; ++next) {
      numbers.push_back(next->first);
    }
    const bool unbroken = numbers.size() > 4 && numbers.back() - numbers[0] < std::ssize(numbers);
    const std::string list = unbroken ? fmt::format("{}-{}", numbers[0], numbers.back())
                                      : fmt::to_string(fmt::join(numbers, ", "));
    groups.push_back(fmt::format("{} {}", list, describe_times(first->second)));
    first = next;
  }
  return fmt::format("micro-batch{} {}", counts.size() > 1 ? "es" : "", fmt::join(groups, "; "));
}

void apply_changes(const Row& row, Weights& weights) {
  for (const Observation& observation : row) {
    for (const WeightChange& change : observation.changes) {
      weights[change.parameter][change.element] = change.value;
    }
  }
}

}  // namespace derail::props
