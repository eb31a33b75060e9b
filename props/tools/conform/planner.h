#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "props/tools/conform/loop_features.h"
#include "props/tools/conform/target.h"

namespace derail::props::conform {

/// Chooses the next case. A loop costs a thousand times less to draw than to run on a real
/// framework, so it draws many, sorts them by their features, and shares the runs out among the
/// sorts: most to those with few features, under the most used settings.
class Planner {
 public:
  Planner(const Description& target, std::uint64_t seed);

  /// Nothing once every case that it can draw has been tried.
  std::optional<Case> next();

  /// `cause` is known to go wrong, so adding other features to it would show nothing new.
  void avoid_adding_to(const Words& cause);
  /// No more cases with the features and settings of this one.
  void retire(const Case& test);

 private:
  struct Sort {
    /// Every variant takes the same loops in the same order, so that outcomes can be compared.
    std::vector<Loop> loops;
    /// How many each variant has had.
    std::vector<std::size_t> taken;
  };

  void draw_loops(int count);
  void add(Loop loop);
  void add_parts(const Loop& loop);
  void close_known_causes(const LoopFeatures& features, Sort& sort) const;

  const Description& target_;
  std::uint64_t next_seed_;
  std::map<LoopFeatures, Sort> sorts_;
  std::vector<Words> known_causes_;
};

}  // namespace derail::props::conform
