#pragma once

// What the ranks of a run saw. It is judged once they have ended, so that a lost gradient is
// reported before the missing warning or the wrong counter that came with it.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "model/zero/progress.h"

namespace derail::props {

/// An element of the master weights with new bits.
struct WeightChange {
  std::size_t parameter = 0;
  std::int64_t element = 0;
  float value = 0;
};

/// A parameter as a forward pass read it.
struct SeenParameter {
  std::size_t parameter = 0;
  std::uint64_t hash = 0;

  bool operator==(const SeenParameter&) const = default;
};

/// One rank, after one call.
struct Observation {
  /// The text of the UsageError that it threw.
  std::optional<std::string> refusal;
  int zero_grad_warnings = 0;
  Progress progress;
  bool boundary = false;
  double learning_rate = 0;
  /// After a step.
  std::optional<double> gradient_norm;
  /// At the start, and after a step or a restart: in the elements that this rank owns.
  std::vector<WeightChange> changes;
  /// By a backward's forward pass, and by the aside before the call.
  std::vector<SeenParameter> seen;
  std::uint64_t weights_digest = 0;
  float constant_buffer = 1;
  /// After a backward: a hash of this rank's own buffer and of its next random number.
  std::uint64_t own_state = 0;
};

/// One observation for each rank.
using Row = std::vector<Observation>;

struct Transcript {
  /// Once the engines are built.
  Row start;
  /// One for each op.
  std::vector<Row> rows;
};

}  // namespace derail::props
