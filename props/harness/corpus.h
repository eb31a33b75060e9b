#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <unordered_set>
#include <vector>

#include "props/harness/execute.h"

namespace derail::props {

/// The scenarios that were the first of a search to show some feature. It changes only between
/// generations of runs, and in the order of the runs, so it does not depend on who made them.
class Corpus {
 public:
  /// A mutant of one of the suite's scenarios for half of the seeds, if it has any.
  std::optional<Scenario> mutant(const ListedSuite& listed, std::uint64_t seed) const;

  /// In a worker, just before each run.
  void run_begins();
  /// In a worker: what to tell the parent, if the run showed a feature that is new to this worker.
  std::optional<Json> news_of(const Guide& guide, const Scenario& scenario, const Outcome& outcome);

  /// In the parent.
  void receive(std::uint64_t run, Json news) { news_[run] = std::move(news); }
  void end_generation(const std::function<Scenario(std::uint64_t run)>& scenario_of);

  std::size_t features() const { return features_.size(); }
  std::size_t size() const;

 private:
  struct Entry {
    Scenario scenario;
    std::vector<sim::Fault> targets;
  };

  /// By suite.
  std::map<std::string, std::vector<Entry>, std::less<>> entries_;
  std::unordered_set<Feature> features_;
  std::map<std::uint64_t, Json> news_;
  std::vector<std::uint64_t> hits_before_;
};

}  // namespace derail::props
