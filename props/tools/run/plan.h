#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <vector>

#include "props/tools/run/checks/check.h"

namespace derail::props::job {

/// The runs of a search, by number. A search has only hundreds, so the planned ones come first: one
/// for each thing that the job does differently. The first of each kind leads, and then the
/// likeliest to fail. Random ones follow.
class Plan {
 public:
  /// What `setup` refers to must outlive it.
  Plan(const SearchSetup& setup, std::set<const Check*> asked);

  const SearchSetup& setup() const { return setup_; }
  bool is_asked_for(const Check* check) const { return asked_.contains(check); }
  const Obstacle& obstacle(const Check* check) const { return obstacles_.at(check); }
  const Cases& planned() const { return planned_; }
  /// Whether there are cases beyond the planned ones.
  bool is_endless() const { return !endless_.empty(); }
  Case at(std::uint64_t number) const;

 private:
  using Part = std::pair<const Check*, CheckPlan>;

  void plan_uninterrupted_run();

  SearchSetup setup_;
  std::set<const Check*> asked_;
  std::map<const Check*, Obstacle> obstacles_;
  Cases planned_;
  std::vector<Part> endless_;
};

}  // namespace derail::props::job
