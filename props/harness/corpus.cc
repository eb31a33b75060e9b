#include "props/harness/corpus.h"

#include <utility>

#include "model/env/hash.h"
#include "model/env/probe.h"
#include "sim/strategy/split_mix.h"

namespace derail::props {
namespace {

/// The mutants of a longer run would take most of the search's time.
constexpr std::size_t kMostEvents = 800;

}  // namespace

std::optional<Scenario> Corpus::mutant(const ListedSuite& listed, std::uint64_t seed) const {
  const auto found = entries_.find(listed.suite->name());
  if (found == entries_.end()) return std::nullopt;
  Draw draw(seed, /*swarm=*/false);
  if (draw.chance(0.5)) return std::nullopt;
  // What took longer to come up is rarer, and so gets more turns.
  const std::vector<Entry>& entries = found->second;
  const Entry& parent = entries[entries.size() - 1 - draw.small(0, std::ssize(entries) - 1)];
  Scenario scenario = parent.scenario;
  // Under the same seed, a mutant makes its parent's choices up to the place where the two differ.
  if (draw.chance(0.2)) {
    scenario.schedule->seed = draw.between(0, (std::int64_t{1} << kSeedBits) - 1);
  } else {
    listed.guide->mutate(draw, scenario, parent.targets);
  }
  return scenario;
}

void Corpus::run_begins() {
  hits_before_.clear();
  for (const ProbeSite* site : probe_sites()) hits_before_.push_back(site->hits);
}

std::optional<Json> Corpus::news_of(const Guide& guide, const Scenario& scenario,
                                    const Outcome& outcome) {
  if (outcome.violation || outcome.events.size() > kMostEvents) return std::nullopt;
  std::vector<Feature> features = guide.features(outcome.events);
  for (std::size_t index = 0; index < hits_before_.size(); ++index) {
    const ProbeSite& site = *probe_sites()[index];
    if (site.hits != hits_before_[index]) features.push_back(hash_bytes(site.name));
  }
  Json news;
  for (const Feature feature : features) {
    const Feature here = sim::mix_seeds(feature, static_cast<std::uint64_t>(scenario.storage));
    if (features_.insert(here).second) news["features"].push_back(here);
  }
  if (news.is_null()) return std::nullopt;
  Json& targets = news["targets"] = Json::array();
  for (const sim::Fault& target : guide.targets(outcome.events)) {
    targets.push_back({target.task, target.call, target.path, target.nth});
  }
  return news;
}

void Corpus::end_generation(const std::function<Scenario(std::uint64_t run)>& scenario_of) {
  std::vector<Entry> kept;
  for (const auto& [run, news] : std::exchange(news_, {})) {
    const std::size_t known = features_.size();
    for (const Json& feature : news["features"]) features_.insert(feature.get<Feature>());
    if (features_.size() == known) continue;
    Entry& entry = kept.emplace_back(scenario_of(run));
    for (const Json& target : news["targets"]) {
      entry.targets.push_back({.task = target[0].get<std::string>(),
                               .call = target[1].get<std::string>(),
                               .path = target[2].get<std::string>(),
                               .nth = target[3].get<std::int64_t>()});
    }
  }
  // Only now, since the generation's mutants come from the entries that it began with.
  for (Entry& entry : kept) {
    std::vector<Entry>& entries = entries_[entry.scenario.suite];
    entries.push_back(std::move(entry));
  }
}

std::size_t Corpus::size() const {
  std::size_t total = 0;
  for (const auto& [suite, entries] : entries_) total += entries.size();
  return total;
}

}  // namespace derail::props
