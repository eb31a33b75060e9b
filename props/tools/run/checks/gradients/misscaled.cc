#include "props/tools/run/checks/gradients/misscaled.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace derail::props::job {
namespace {

/// A smaller factor cannot be told from an average over ranks and micro-batches.
constexpr double kLeastLossScale = 64;

/// That of the last backward before the update.
double loss_scale_in(const RankLog& rank, std::int64_t update) {
  const auto window =
      std::ranges::equal_range(rank.gradients.backwards, update, {}, &Backward::update);
  return window.empty() ? 1 : window.back().loss_scale;
}

}  // namespace

std::optional<Difference> find_misscaled(const RankLogs& ranks, const std::vector<Reach>& reaches) {
  for (const RankLog& rank : ranks) {
    for (const Application& step : rank.gradients.applications) {
      if (step.clipped_scale == 0) continue;
      return Difference{
          &kGradientMisscaled,
          fmt::format("update {} clips a gradient that still has its loss scale of {:g}   {}\n"
                      "it is unscaled after that, so the optimizer gets a gradient that many times "
                      "below the clipping limit",
                      step.update, step.clipped_scale, step.place)};
    }
  }
  for (const Reach& reach : reaches) {
    const RankLog& rank = ranks[reach.on_rank.value_or(0)];
    const double loss_scale = loss_scale_in(rank, reach.update);
    const auto steps = steps_with(rank, reach.update, reach.name);
    // The backwards' own gradients have the factor, so a right update has its inverse as its scale.
    if (loss_scale < kLeastLossScale || steps.empty() || steps[0]->unscales ||
        reach.scale * std::sqrt(loss_scale) <= 1) {
      continue;
    }
    return Difference{
        .cause = &kGradientMisscaled,
        .text =
            fmt::format("update {} applies a gradient to {}   {}\nthat still has its loss scale "
                        "of {:g}",
                        reach.update, some_names({reach.name}), reach.place, loss_scale),
        .advice = "Step through the scaler: scaler.step(optimizer), and then scaler.update()."};
  }
  return std::nullopt;
}

}  // namespace derail::props::job
