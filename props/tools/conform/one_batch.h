#pragma once

// Judges an optimizer that cannot count, such as Adam. A window must move the weights in the same
// way whether its samples come in one backward or in several.

#include <cstddef>
#include <map>
#include <optional>
#include <vector>

#include "model/text/json.h"
#include "props/tools/conform/outcome.h"

namespace derail::props::conform {

/// What one backward takes. Samples are numbered within their window.
struct Batch {
  int window = 0;
  std::vector<int> samples;

  bool operator==(const Batch&) const = default;
};

struct Training {
  Loop loop;
  /// One for each backward.
  std::vector<Batch> batches;
};

/// `loop`, with one sample in each backward. A backward that no update takes is a window by itself.
Training in_micro_batches(const Loop& loop);
/// The same updates, each from one backward at gas 1.
Training in_whole_batches(const Loop& loop);

struct Trained {
  /// How it ended.
  Outcome outcome;
  /// After each step, the elements of each parameter on each rank. They start at zero.
  std::map<std::size_t, std::vector<std::vector<double>>> weights;
};

/// From each rank's reply to "train". Throws UsageError for one that breaks the protocol.
Trained read_trained(const std::vector<JsonView>& replies, const Loop& loop);

/// Empty if the whole batches can serve as a reference for `loop`. Otherwise why not, as a refusal.
std::optional<Outcome> unfit_as_reference(const Loop& loop, const Trained& whole);
/// The outcome of `loop`, given how it trained in micro-batches and in whole batches.
Outcome compare_training(const Loop& loop, const Trained& parts, const Trained& whole);

}  // namespace derail::props::conform
