#pragma once

// How far apart two forms of a job may be, though both are right.

#include <set>
#include <string>
#include <vector>

#include "sim/job/log.h"

namespace derail::props::job {

/// Training magnifies rounding, but not this much in one update. Nor does one parameter's gradient
/// round this much worse than the whole.
inline constexpr double kSuddenGrowth = 10;
/// Gradients that rounding has taken further apart end a comparison.
inline constexpr double kTooFarApart = 0.1;

/// Backward::traits of all ranks, with "random data" if they have drawn for a batch.
std::set<std::string> traits_of(const std::vector<sim::job::RankLog>& ranks);
/// Empty if nothing among those traits excuses another gradient.
std::string why_forms_may_differ(const std::set<std::string>& traits);
/// Of the gap between two gradients. `largest_gap` is that of earlier updates.
double gradient_tolerance(const std::set<std::string>& traits, bool is_first, double largest_gap);

bool has_ratio(double rate, double other, double ratio);
/// Many jobs scale their rate by the number of ranks, or by its root. `ranks` is a ratio too.
bool is_scaled_by_ranks(double rate, double other, double ranks);

}  // namespace derail::props::job
