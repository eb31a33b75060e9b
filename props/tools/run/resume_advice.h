#pragma once

// What to do about a resume or a restart that goes wrong, from what the jobs were seen to do. An
// empty text stands for the cause's own advice.

#include <cstddef>
#include <set>
#include <span>
#include <string>

#include "props/tools/run/reference.h"
#include "sim/trace.h"

namespace derail::props::job {

/// A step of a resumed job that is unlike the uninterrupted run's, on one rank.
struct UnlikeStep {
  const sim::job::RankLog& uninterrupted;
  const sim::job::RankLog& resumed;
  const sim::job::OptimizerStep& expected;
  const sim::job::OptimizerStep& actual;
  std::size_t rank = 0;
};

/// How its batches differ.
enum class DataChange : std::uint8_t {
  dataset,
  draws,
  /// One of those two, with nothing to tell which.
  contents,
  /// It has the order of another epoch, or one that the uninterrupted run never has.
  order,
  position,
};

DataChange data_change_of(const UnlikeStep& step);
/// As the start of a line of the story.
std::string_view words_for(DataChange change);

std::string advice_on_data(const UnlikeStep& step);
std::string advice_on_generators(const UnlikeStep& step);
std::string advice_on_rates(const UnlikeStep& step);
std::string advice_on_optimizer(const UnlikeStep& step);

/// For a restart that fails on what `before` has left.
std::string advice_on_restart(const Reference& reference, const sim::job::JobLog& before,
                              std::span<const sim::Event> events);

}  // namespace derail::props::job
