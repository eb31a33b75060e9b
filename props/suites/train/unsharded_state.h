#pragma once

// What the oracles see of an engine. None of it goes through a checkpoint's files.

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "model/zero/engine.h"
#include "props/suites/zero/fields.h"

namespace derail::props::train {

/// One rank's state.
struct Fingerprint {
  Fields numbers;
  /// By what each is of: "weights of layers.0.bias", "buffers".
  std::map<std::string, std::uint64_t> hashes;
};

/// Leaves out the window's gradients, which show in the next update.
Fingerprint fingerprint_of(const Engine& engine);

/// The parts that both have and that differ, as "micro_steps 3, not 4; the buffers". Empty if none
/// does.
std::string differences(const Fingerprint& one, const Fingerprint& other);

/// The state of all ranks together, whoever holds which part.
class UnshardedState {
 public:
  /// Once for each rank.
  void add(const Engine& engine);
  bool is_whole() const { return ranks_seen_ == world_; }
  bool has_open_window() const { return progress_.window.held > 0; }

  /// How `restored` is not what the contract makes of this one under another shape. Empty if it is.
  std::string flaw_of(const UnshardedState& restored, Dtype accumulation_dtype) const;

 private:
  int world_ = -1;
  int ranks_seen_ = 0;
  Progress progress_;
  Fields optimizer_steps_;
  std::map<int, std::uint64_t> buffers_by_rank_;
  std::set<std::uint64_t> generators_;
  /// The parameters for which some rank's window holds a gradient.
  std::set<std::string> used_;
  /// By "<kind> of <parameter>".
  std::map<std::string, std::vector<double>> exact_;
  std::map<std::string, std::vector<double>> gradients_;
};

}  // namespace derail::props::train
