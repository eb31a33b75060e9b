#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>

#include "sim/job/log.h"
#include "sim/job/run_files.h"

namespace derail::sim::job {

/// Finds the MachineConflicts of one job in its calls.
class ConflictFinder {
 public:
  ConflictFinder(const RunFiles& files, int machines) : files_(files), machines_(machines) {}

  /// `result` is negative for an errno. `updates` are those that its rank has made.
  void add_call(int machine, const FileCall& call, std::int64_t result, std::int64_t updates);
  /// It has read what an earlier job wrote.
  void add_load(int machine, const std::string& path) { loads_[machine].insert(path); }
  /// Returns whether it is new. `belief` is as StaleAnswer's.
  bool add_stale_answer(int machine, const std::string& belief);
  /// The job has trained on, so it has got over what was stale.
  void add_update() { conflicts_.stale.clear(); }

  MachineConflicts finish();

 private:
  void note_lack(int machine, const std::string& path);

  const RunFiles& files_;
  int machines_;
  MachineConflicts conflicts_;
  std::map<int, std::set<std::string>> loads_;
  std::set<std::string> beliefs_;
  /// By path and updates: the first machine to write it anew.
  std::map<std::pair<std::string, std::int64_t>, int> writers_;
};

}  // namespace derail::sim::job
