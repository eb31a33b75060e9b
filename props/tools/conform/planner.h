#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "props/tools/conform/habits.h"
#include "props/tools/conform/target.h"

namespace derail::props::conform {

/// Chooses the next case. A loop costs a thousand times less to draw than to run on a real
/// framework, so it draws many, sorts them by their habits, and shares the runs out among the
/// sorts: most to those with few habits, under the most used settings.
class Planner {
 public:
  Planner(const Description& target, std::uint64_t seed);

  /// Nothing once every case that it can draw has been tried.
  std::optional<Case> next();

  /// `cause` is known to go wrong, so adding other habits to it would show nothing new.
  void avoid_adding_to(const Words& cause);
  /// No more cases with the habits and settings of this one.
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
  void close_known_causes(const Habits& habits, Sort& sort) const;

  const Description& target_;
  std::uint64_t next_seed_;
  std::map<Habits, Sort> sorts_;
  std::vector<Words> known_causes_;
};

}  // namespace derail::props::conform
