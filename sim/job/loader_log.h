#pragma once

// What one rank's DataLoaders gave it.

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "model/text/json.h"
#include "sim/job/place.h"

namespace derail::sim::job {

/// What a loader's own objects say of one pass over it.
struct LoaderFacts {
  /// A digest of the dataset's size, and of the indexes of each Subset within it.
  std::string selection;
  /// What set_epoch has set, or -1 if there is no such thing.
  std::int64_t epoch = -1;
  /// Whether its dataset is iterable, and so has no indexes.
  bool is_stream = false;
  bool shuffles = false;
  /// Whether making a batch has changed a global generator. Not known if it has workers.
  bool draws = false;
  bool drops_last = false;
  /// Whether it has a state_dict, as torchdata's has.
  bool is_stateful = false;

  bool operator==(const LoaderFacts&) const = default;
};

LoaderFacts read_loader_facts(const Json& fields);

/// From a loader's first batch to its last: an epoch, as a rule.
struct LoaderPass {
  struct Batch {
    std::vector<std::string> indexes;
    /// A digest of each sample.
    std::vector<std::string> rows;
  };

  LoaderFacts facts;
  /// Tells the rank's datasets apart.
  std::uint64_t dataset = 0;
  std::string dataset_name;
  /// 0 if it is not known.
  std::int64_t size = 0;
  int workers = 0;
  /// Whether its sampler gives each rank a share, and whether it draws with replacement.
  bool splits = false;
  bool replaces = false;
  bool is_trained_on = false;
  bool has_ended = false;
  std::vector<Batch> batches;
  CodePlace place;
};

/// A generator from which the first batch of one worker has drawn, in one pass.
struct FirstDraw {
  std::uint64_t dataset = 0;
  int worker = 0;
  std::string generator;
  /// A digest of its state before.
  std::string state;
  CodePlace place;
};

class LoaderLog {
 public:
  static constexpr std::size_t kMostSamples = 1'000'000;

  /// Takes a note of sim/job/python/observe/samples.py.
  void add(const Json& fields, const CodePlace& place);

  /// By their numbers, which rise.
  std::map<std::int64_t, LoaderPass> passes;
  std::vector<FirstDraw> first_draws;
  /// Whether it has passed kMostSamples. It has nothing of what came after.
  bool is_cut = false;

 private:
  std::size_t samples_ = 0;
};

}  // namespace derail::sim::job
