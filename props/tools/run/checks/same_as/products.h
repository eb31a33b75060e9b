#pragma once

// How far apart two gradients are, and in what way.

#include <cstddef>
#include <string>
#include <vector>

#include "sim/job/gradient_log.h"

namespace derail::props::job {

/// Sums over the elements that two forms both have, of one parameter or of all.
struct Products {
  double own = 0;
  double theirs = 0;
  double mixed = 0;
  double difference = 0;
  std::size_t parameters = 0;
  std::size_t numbers = 0;

  Products() = default;
  Products(const sim::job::Sketches& one, const sim::job::Sketches& other);
  void add(const sim::job::Sketch& first, const sim::job::Sketch& second);

  /// The norm of the difference, as a share of the larger norm.
  double gap() const;
  bool is_only_scaled(double tolerance) const;
  /// What the second must be multiplied by to come nearest to the first.
  double factor() const { return mixed / theirs; }
};

/// How many of a tensor's elements each number of its sketch stands for.
double elements_in_block(const sim::job::Sketch& sketch);

/// Parameters that differ in the same way.
struct DifferingGroup {
  std::vector<std::string> names;
  /// 0 if they point in other directions.
  double factor = 0;
  double largest_gap = 0;
};

/// Those whose own gap is over `least_gap`, but for any whose gradient is below `faint` times the
/// largest, and so may be rounding alone.
std::vector<DifferingGroup> differing_parameters(const sim::job::Sketches& one,
                                                 const sim::job::Sketches& other, double least_gap,
                                                 double faint);

}  // namespace derail::props::job
