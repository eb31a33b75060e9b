#pragma once

// A job's parameters with the shards of all ranks put together, whatever its parallel layout.

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "sim/job/log.h"

namespace derail::props::job {

struct WholeParameter {
  std::string name;
  /// Before the first update, and after the last that was seen.
  sim::job::Sketch first, last;
  /// Whether some rank has only a part of it.
  bool is_split = false;
  /// Whether another has the same name in the model's own terms, as in two stages of a pipeline.
  bool has_namesake = false;

  bool is_trained() const { return gap_between(first, last) > 0; }
};

/// One update.
struct WholeUpdate {
  sim::job::Sketches gradients;
  std::map<std::string, double> rates;
  std::string place;
};

/// `ranks` are those of a run with Observation::gathers. They must outlive it.
class WholeModel {
 public:
  explicit WholeModel(const std::vector<sim::job::RankLog>& ranks);

  const std::vector<sim::job::RankLog>& ranks() const { return ranks_; }
  /// In the model's order.
  const std::vector<WholeParameter>& parameters() const { return parameters_; }
  WholeUpdate update(std::int64_t number) const;
  /// Of what a rank's sketches call `own`.
  const std::string& name_of(const std::string& own) const;

 private:
  void find_names();
  /// What `gathered` has takes the place of the shards' sketches.
  void join(const sim::job::Sketches& shards, const sim::job::Sketches& gathered,
            sim::job::Sketches& whole) const;

  const std::vector<sim::job::RankLog>& ranks_;
  std::map<std::string, std::string> names_;
  std::vector<WholeParameter> parameters_;
};

}  // namespace derail::props::job
