#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "model/checkpoint/checkpoint.h"

namespace derail::props {

/// A point in a run's history. Each is larger than those before.
using Moment = std::uint64_t;

struct EvalRecord {
  Step step = 0;
  /// NaN also stands for null.
  std::map<std::string, double> metrics;
  /// Where it ends in the file.
  std::size_t end = 0;
  /// When its first bytes came, or earlier; and when it became whole.
  Moment begun = 0;
  Moment written = 0;
};

/// One state of the eval file, with the moment at which each part of it appeared.
struct EvalFile {
  std::string text;
  std::vector<EvalRecord> records;
  /// Since when it has ended in the same unreadable bytes, if it does.
  std::optional<Moment> torn_since;
  /// Since when it has ended in unreadable bytes, the same or not.
  Moment unfinished_since = 0;
  /// When bytes that it once held were last lost or replaced; 0 if never.
  Moment rewritten = 0;
  /// The same, leaving out the losses that an fsync would have prevented.
  Moment overwritten = 0;

  /// The state after this one, in which the file holds `new_text`.
  EvalFile followed_by(std::string new_text, Moment now, bool for_want_of_fsync) const;
};

}  // namespace derail::props
