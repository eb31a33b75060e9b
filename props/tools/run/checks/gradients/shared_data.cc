#include "props/tools/run/checks/gradients/shared_data.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "model/text/words.h"

namespace derail::props::job {
namespace {

/// Two ranks may have the same few samples by chance.
constexpr std::size_t kLeastSamples = 16;
/// With fewer, the first forward's input may be a constant, and the data come in a later one.
constexpr std::size_t kLeastBatches = 3;
constexpr const char* kSeedAdvice =
    "After you create the model, seed each rank differently. Or derive each sample's draws from "
    "the epoch and its index.";

bool same_gradients(const Backward& one, const Backward& other) {
  bool any = false;
  for (const auto& [name, gradient] : one.gradients) {
    const auto twin = other.gradients.find(name);
    if (twin == other.gradients.end()) return false;
    if (!(gap_between(gradient, twin->second) <= kEqualSketches)) return false;
    any |= gradient.norm() > 0;
  }
  return any;
}

/// In how many updates the two get the same batches, and how many different ones those are.
std::pair<std::size_t, std::size_t> same_batches(const RankLog& one, const RankLog& other) {
  std::set<std::int64_t> updates;
  std::set<std::string> batches;
  for (std::size_t i = 0; i < std::min(one.steps.size(), other.steps.size()); ++i) {
    const auto& step = one.steps[i];
    const bool continues = i > 0 && one.steps[i - 1].update == step.update;
    if (continues || step.batches != other.steps[i].batches) continue;
    updates.insert(step.update);
    batches.insert(step.batches);
  }
  return {updates.size(), batches.size()};
}

/// Up to the first that comes a second time.
std::set<std::string> first_epoch(const RankLog& rank) {
  std::set<std::string> samples;
  for (const auto& step : rank.steps) {
    for (const std::string& sample : step.samples) {
      if (!samples.insert(sample).second) return samples;
    }
  }
  return samples;
}

std::optional<std::string> find_same_samples(const RankLog& one, const RankLog& other) {
  if (one.steps.empty()) return std::nullopt;
  const auto [updates, batches] = same_batches(one, other);
  if (2 * updates <= static_cast<std::size_t>(one.updates())) {
    const std::set<std::string> epoch = first_epoch(one);
    if (epoch.size() < kLeastSamples || epoch != first_epoch(other)) return std::nullopt;
    return fmt::format("each go through the same {} samples, in different orders   {}",
                       epoch.size(), one.steps[0].place.line);
  }
  // Ranks that split one batch among them within the model have different gradients.
  const auto& own = one.gradients.backwards;
  const auto& theirs = other.gradients.backwards;
  const auto inputs = &sim::job::OptimizerStep::inputs;
  const bool is_data =
      batches >= kLeastBatches || (!one.steps[0].samples.empty() &&
                                   std::ranges::equal(one.steps, other.steps, {}, inputs, inputs));
  std::size_t same_work = 0;
  for (std::size_t i = 0; i < std::min(own.size(), theirs.size()); ++i) {
    const bool is_random = own[i].traits.contains("random") && is_data;
    same_work += is_random || same_gradients(own[i], theirs[i]) ? 1 : 0;
  }
  if (2 * same_work <= own.size()) return std::nullopt;
  return fmt::format("get the same batches in {} of {}   {}", updates,
                     counted(one.updates(), "update"), own[0].place);
}

std::optional<std::string> find_same_draws(const RankLog& one, const RankLog& other) {
  if (one.steps.empty() || same_batches(one, other).first > 0) return std::nullopt;
  std::set<std::string> theirs;
  for (const auto& draw : other.gradients.draws()) theirs.insert(draw.digest);
  struct Tally {
    std::set<std::string> all, shared;
  };
  std::map<std::pair<std::string, std::string>, Tally> sources;
  for (const auto& draw : one.gradients.draws()) {
    Tally& tally = sources[{draw.what, draw.place}];
    tally.all.insert(draw.digest);
    if (theirs.contains(draw.digest)) tally.shared.insert(draw.digest);
  }
  for (const auto& [source, tally] : sources) {
    if (tally.shared.size() < 2 || 2 * tally.shared.size() <= tally.all.size()) continue;
    return fmt::format(
        "get different samples, but the same random numbers in {} of {} batches\n{}   {}",
        tally.shared.size(), tally.all.size(), shortened(source.first, 200), source.second);
  }
  return std::nullopt;
}

}  // namespace

std::optional<Difference> find_shared_data(const RankLogs& ranks,
                                           const std::vector<SharedParameter>& parameters) {
  std::vector<std::vector<const SharedParameter*>> held(ranks.size());
  for (const SharedParameter& parameter : parameters) {
    for (const int rank : parameter.ranks) held[rank].push_back(&parameter);
  }
  for (const auto find : {find_same_samples, find_same_draws}) {
    for (std::size_t other = 1; other < ranks.size(); ++other) {
      for (std::size_t one = 0; one < other; ++one) {
        if (held[one].empty() || held[one] != held[other]) continue;
        if (const auto text = find(ranks[one], ranks[other])) {
          return Difference{.cause = &kRanksShareData,
                            .text = fmt::format("ranks {} and {} {}", one, other, *text),
                            .advice = find == find_same_draws ? kSeedAdvice : ""};
        }
      }
    }
  }
  return std::nullopt;
}

}  // namespace derail::props::job
