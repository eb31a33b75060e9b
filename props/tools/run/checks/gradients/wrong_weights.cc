#include "props/tools/run/checks/gradients/wrong_weights.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <tuple>

#include "model/text/words.h"

namespace derail::props::job {
namespace {

/// Calls `visit` with each share of a window, its rank and its position.
template <typename AnyReach, typename Visit>
void for_each_share(AnyReach& reach, const Visit& visit) {
  for (std::size_t rank = 0; rank < reach.window.size(); ++rank) {
    for (std::size_t position = 0; position < reach.window[rank].size(); ++position) {
      visit(reach.window[rank][position], rank, position);
    }
  }
}

/// Optimizers that step together may each have backwards of their own, as a GAN's do.
void excuse_other_optimizers(std::vector<Reach>& reaches) {
  std::map<std::tuple<std::int64_t, std::size_t, std::size_t>, std::set<int>> reached;
  for (const Reach& reach : reaches) {
    for_each_share(reach, [&](const Share& share, std::size_t rank, std::size_t position) {
      if (share.weight != 0) reached[{reach.update, rank, position}].insert(reach.optimizer);
    });
  }
  for (Reach& reach : reaches) {
    // But one that gets nothing at all has lost its gradient.
    if (reach.scale == 0) continue;
    for_each_share(reach, [&](Share& share, std::size_t rank, std::size_t position) {
      const std::set<int>& optimizers = reached[{reach.update, rank, position}];
      if (share.fault == &kGradientDropped && !optimizers.empty() &&
          !optimizers.contains(reach.optimizer)) {
        share = {Share::Kind::excused, 0, kOtherOptimizer};
      }
    });
  }
}

/// Each rank's weight, if all its backwards have the same, positive one, and the ranks differ.
std::optional<std::vector<double>> weights_by_rank(const Reach& reach) {
  std::vector<double> weights(reach.window.size());
  bool by_rank = true;
  bool uneven = false;
  for_each_share(reach, [&](const Share& share, std::size_t rank, std::size_t /*position*/) {
    if (share.kind != Share::Kind::known) return;
    by_rank &= share.weight > 0 && (weights[rank] == 0 || weights[rank] == share.weight);
    uneven |= share.fault != nullptr;
    weights[rank] = share.weight;
  });
  return by_rank && uneven ? std::optional(weights) : std::nullopt;
}

void excuse_weights_by_rank(std::vector<Reach>& reaches) {
  constexpr double kSameWeight = 0.02;
  std::optional<std::vector<double>> first;
  bool changes = false;
  for (const Reach& reach : reaches) {
    const auto weights = weights_by_rank(reach);
    if (!weights) continue;
    if (!first) first = weights;
    changes |= !std::ranges::equal(*first, *weights, [](double one, double other) {
      return one == 0 || other == 0 || std::abs(one - other) <= kSameWeight * one;
    });
  }
  for (Reach& reach : reaches) {
    if (!changes || !weights_by_rank(reach)) continue;
    for_each_share(reach, [](Share& share, std::size_t /*rank*/, std::size_t /*position*/) {
      if (std::exchange(share.fault, nullptr) != nullptr) share.reason = kRankWeights;
    });
  }
}

bool shows(const Reach& reach, const Cause* cause) {
  bool found = reach.earlier.fault == cause;
  for_each_share(reach, [&](const Share& share, std::size_t /*rank*/, std::size_t /*position*/) {
    found |= share.fault == cause;
  });
  return found;
}

std::string what_happens(const Reach& reach, const Cause* cause) {
  if (cause == &kGradientRepeated) {
    return fmt::format("includes the gradient of an earlier update again, with a weight of {:.2g}",
                       reach.earlier.weight);
  }
  std::string text;
  for_each_share(reach, [&](const Share& share, std::size_t rank, std::size_t position) {
    if (share.fault != cause || !text.empty()) return;
    text = fmt::format(
        "{} rank {}'s backward {} of {}{}   {}", cause == &kGradientDropped ? "lacks" : "counts",
        rank, position + 1, reach.window[rank].size(),
        cause == &kGradientDropped ? "" : fmt::format(" with a weight of {:.2g}", share.weight),
        share.place);
  });
  return text;
}

Difference describe(const std::vector<Reach>& reaches, const Reach& first, const Cause* cause) {
  std::set<std::string> names;
  std::set<std::int64_t> updates;
  double farthest = 0;
  for (const Reach& reach : reaches) {
    if (!shows(reach, cause)) continue;
    names.insert(reach.name);
    updates.insert(reach.update);
    farthest = std::max(farthest, reach.distance);
  }
  std::string text = fmt::format(
      "update {} applies a gradient to {}   {}\nthat {}\nthis happens in {} of {}, to {}",
      first.update, some_names({first.name}), first.place, what_happens(first, cause),
      updates.size(), counted(reaches.back().update, "update"),
      some_names({names.begin(), names.end()}));
  if (farthest > 0) {
    text += fmt::format(
        "\n"
        "the applied gradient differs by up to {:.0f}% from the sum over its micro-batches",
        100 * farthest);
  }
  return {cause, text};
}

}  // namespace

void excuse_intended(std::vector<Reach>& reaches) {
  for (Reach& reach : reaches) {
    // Where replicas apply different gradients, that they diverge is the finding.
    if (!reach.on_rank) continue;
    reach.earlier.fault = nullptr;
    for_each_share(reach, [](Share& share, std::size_t /*rank*/, std::size_t /*position*/) {
      share.fault = nullptr;
    });
  }
  excuse_other_optimizers(reaches);
  excuse_weights_by_rank(reaches);
}

std::vector<Difference> find_wrong_weights(const std::vector<Reach>& reaches) {
  std::vector<Difference> findings;
  for (const Reach& reach : reaches) {
    for (const Cause* cause : {&kGradientDropped, &kGradientRepeated, &kGradientMisweighted}) {
      if (shows(reach, cause) && std::ranges::count(findings, cause, &Difference::cause) == 0) {
        findings.push_back(describe(reaches, reach, cause));
      }
    }
  }
  return findings;
}

}  // namespace derail::props::job
