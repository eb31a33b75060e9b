#include "props/tools/conform/planner.h"

#include <algorithm>
#include <limits>

#include "props/harness/draw.h"
#include "props/suites/window/sequences.h"
#include "props/tools/conform/coverage.h"

namespace derail::props::conform {
namespace {

constexpr int kFirstDraws = 6000;
constexpr int kDrawsPerCase = 20;
constexpr std::size_t kFewLoops = 4;
constexpr std::size_t kMostLoopsOfASort = 200;
constexpr std::size_t kRetired = std::numeric_limits<std::size_t>::max();
/// How much less often a sort is run, by its number of departures.
constexpr std::uint64_t kRarity[] = {1, 2, 16, 64};

std::uint64_t rarity_of(const LoopFeatures& features) {
  std::uint64_t rarity = kRarity[features.departures.size()];
  for (const std::string& style : features.styles) rarity *= style == "accumulation" ? 1 : 3;
  return rarity;
}

Loop draw_loop(const Description& target, std::uint64_t seed) {
  Draw draw(seed, /*swarm=*/true);
  Loop loop;
  loop.gas = target.gas ? *target.gas : static_cast<int>(draw.between(1, kLargestDrawnGas));
  loop.managed = target.config ? target.config->managed : !target.unmanaged || draw.chance(0.85);
  loop.ops = generate_ops(draw, loop.rules(), {.windows = 2});
  return loop;
}

/// A second window shows what the first has left behind, and a third micro-batch shows what
/// becomes of one that is neither first nor last.
int reach_of(const Loop& loop) {
  const std::vector<ExpectedUpdate> updates = predict(loop.ops, loop.rules()).updates;
  const auto has_middle = [](const auto& update) { return update.micro_batches.size() > 2; };
  return (updates.size() > 1 ? 1 : 0) + (std::ranges::any_of(updates, has_middle) ? 1 : 0);
}

}  // namespace

Planner::Planner(const Description& target, std::uint64_t seed)
    : target_(target), next_seed_(seed << 32U | seed >> 32U) {
  draw_loops(kFirstDraws);
  // Some features are seldom drawn without another, so pairs are also cut apart.
  std::vector<Loop> pairs;
  for (const auto& [features, sort] : sorts_) {
    if (features.departures.size() != 2) continue;
    std::vector<Loop> shortest = sort.loops;
    std::ranges::stable_sort(shortest, {}, [](const Loop& loop) { return loop.ops.size(); });
    shortest.resize(std::min(shortest.size(), kFewLoops));
    pairs.insert(pairs.end(), shortest.begin(), shortest.end());
  }
  for (const Loop& loop : pairs) add_parts(loop);
  for (auto& [features, sort] : sorts_)
    std::ranges::stable_sort(sort.loops, std::greater(), reach_of);
}

void Planner::draw_loops(int count) {
  for (; count > 0; --count) add(draw_loop(target_, next_seed_++));
}

void Planner::add(Loop loop) {
  const LoopFeatures features = features_of(loop);
  if (features.departures.size() >= std::size(kRarity)) return;
  Sort& sort = sorts_[features];
  if (sort.taken.empty()) {
    sort.taken.resize(target_.variants.size());
    close_known_causes(features, sort);
  }
  if (sort.loops.size() < kMostLoopsOfASort && std::ranges::count(sort.loops, loop) == 0) {
    sort.loops.push_back(std::move(loop));
  }
}

void Planner::add_parts(const Loop& loop) {
  for (Ops& ops : simpler_ops(loop.ops, loop.rules())) {
    const Loop part{loop.gas, loop.managed, std::move(ops)};
    const LoopFeatures features = features_of(part);
    const bool shows =
        part.ops.back().kind == OpKind::step && !contract_outcome(part).updates.empty();
    const auto sort = sorts_.find(features);
    const bool scarce = sort == sorts_.end() || sort->second.loops.size() < kFewLoops;
    if (shows && scarce && features.departures.size() == 1) add(part);
  }
}

std::optional<Case> Planner::next() {
  for (const int draws : {kDrawsPerCase, kFirstDraws}) {
    draw_loops(draws);
    Sort* best = nullptr;
    std::size_t best_variant = 0;
    std::uint64_t least_cost = std::numeric_limits<std::uint64_t>::max();
    for (auto& [features, sort] : sorts_) {
      const std::uint64_t rarity = rarity_of(features);
      for (std::size_t variant = 0; variant < sort.taken.size(); ++variant) {
        if (sort.taken[variant] >= sort.loops.size()) continue;
        const std::uint64_t cost = rarity * (variant + 1) * (sort.taken[variant] + 1);
        if (cost >= least_cost) continue;
        least_cost = cost;
        best = &sort;
        best_variant = variant;
      }
    }
    if (best != nullptr) {
      return Case{best->loops[best->taken[best_variant]++], target_.variants[best_variant]};
    }
  }
  return std::nullopt;
}

void Planner::close_known_causes(const LoopFeatures& features, Sort& sort) const {
  for (std::size_t variant = 0; variant < sort.taken.size(); ++variant) {
    const Words words = united(features.departures, target_.variants[variant]);
    for (const Words& cause : known_causes_) {
      if (!includes(words, cause)) continue;
      const auto blamed = [&](const std::string& feature) { return cause.contains(feature); };
      const bool adds = std::ranges::any_of(features.departures, blamed) &&
                        !std::ranges::all_of(features.departures, blamed);
      if (adds) sort.taken[variant] = kRetired;
    }
  }
}

void Planner::avoid_adding_to(const Words& cause) {
  known_causes_.push_back(cause);
  for (auto& [features, sort] : sorts_) close_known_causes(features, sort);
}

void Planner::retire(const Case& test) {
  const auto sort = sorts_.find(features_of(test.loop));
  if (sort == sorts_.end()) return;
  for (std::size_t variant = 0; variant < target_.variants.size(); ++variant) {
    if (includes(target_.variants[variant], test.settings)) sort->second.taken[variant] = kRetired;
  }
}

}  // namespace derail::props::conform
