#include "props/tools/run/checks/same_as/rounding.h"

#include <algorithm>
#include <cmath>

#include "props/tools/run/checks/gradients/replicas.h"

namespace derail::props::job {
namespace {

/// How far apart rounding may take two gradients: from the same weights, from weights that have
/// been rounded differently, and in half precision.
constexpr double kFirstTolerance = 1e-3;
constexpr double kLaterTolerance = 1e-2;
constexpr double kHalfTolerance = 5e-2;
constexpr double kSameRate = 1e-6;

}  // namespace

std::set<std::string> traits_of(const RankLogs& ranks) {
  std::set<std::string> traits;
  for (const RankLog& rank : ranks) {
    if (!rank.gradients.draws().empty()) traits.insert("random data");
    for (const Backward& backward : rank.gradients.backwards) {
      traits.insert(backward.traits.begin(), backward.traits.end());
      const auto is_half = [](const auto& entry) { return entry.second.is_half_precision; };
      if (std::ranges::any_of(backward.gradients, is_half)) traits.insert("half");
    }
  }
  return traits;
}

std::string why_forms_may_differ(const std::set<std::string>& traits) {
  if (traits.contains("batch statistics")) {
    return "batch normalization makes a gradient depend on how the batch is split";
  }
  if (traits.contains("random")) {
    return "the model draws random numbers even without dropout, so the two forms differ";
  }
  return traits.contains("random data")
             ? "the data are augmented at random, so the two forms differ"
             : "";
}

double gradient_tolerance(const std::set<std::string>& traits, bool is_first, double largest_gap) {
  return std::max(kSuddenGrowth * largest_gap, traits.contains("half") ? kHalfTolerance
                                               : is_first              ? kFirstTolerance
                                                                       : kLaterTolerance);
}

bool has_ratio(double rate, double other, double ratio) {
  return std::abs(rate - ratio * other) <= kSameRate * std::abs(rate);
}

bool is_scaled_by_ranks(double rate, double other, double ranks) {
  return has_ratio(rate, other, ranks) || has_ratio(rate, other, std::sqrt(ranks));
}

}  // namespace derail::props::job
