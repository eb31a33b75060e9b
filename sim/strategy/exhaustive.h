#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "sim/choices.h"

namespace derail::sim {

/// Walks, depth first, through every run with at most `bound` preemptions (Musuvathi and Qadeer,
/// "Iterative Context Bounding", PLDI 2007) and at most `bound` outcomes other than the plainest.
///
///   ExhaustiveWalk walk(bound);
///   do run(walk.strategy()); while (walk.advance());
class ExhaustiveWalk {
 public:
  explicit ExhaustiveWalk(int bound) : bound_(bound) {}

  /// For the current run. The walk must outlive it.
  std::unique_ptr<Strategy> strategy();
  /// False when every run has been made.
  bool advance();

 private:
  class Walker;
  struct Branch {
    std::uint64_t taken = 0;
    std::uint64_t count = 0;
  };

  int bound_;
  std::vector<Branch> path_;
};

}  // namespace derail::sim
