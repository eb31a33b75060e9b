#include "props/harness/tally.h"

#include <array>

#include "model/env/probe.h"
#include "sim/fault_plan.h"
#include "sim/strategy/split_mix.h"

namespace derail::props {
namespace {

constexpr std::array kNumbers = {&Tally::runs, &Tally::events, &Tally::digest};
constexpr std::array kCounts = {&Tally::suites,     &Tally::storage, &Tally::faults,
                                &Tally::invariants, &Tally::probes,  &Tally::excuses};

void count(Counts& counts, std::string_view name, std::uint64_t times = 1) {
  const auto found = counts.find(name);
  (found != counts.end() ? found->second : counts[std::string(name)]) += times;
}

}  // namespace

void Tally::add(std::uint64_t item, const Scenario& scenario, const Outcome& outcome) {
  ++runs;
  events += outcome.events.size();
  digest += sim::mix_seeds(item, outcome.digest);
  count(suites, scenario.suite);
  count(storage, sim::name_of(scenario.storage));
  for (const sim::Effect effect : outcome.strikes) count(faults, sim::name_of(effect));
  for (const auto& [name, times] : outcome.evaluations) count(invariants, name, times);
  for (const Excuse excuse : outcome.excuses) {
    count(excuses, excuse_names()[static_cast<std::size_t>(excuse)]);
  }
}

void Tally::collect_probes() {
  for (ProbeSite* site : probe_sites()) count(probes, site->name, site->hits.exchange(0));
}

Json Tally::to_json() const {
  Json json = Json::array();
  for (const auto number : kNumbers) json.push_back(this->*number);
  for (const auto counts : kCounts) json.push_back(this->*counts);
  return json;
}

void Tally::add_json(const Json& other) {
  auto next = other.begin();
  for (const auto number : kNumbers) this->*number += next++->get<std::uint64_t>();
  for (const auto counts : kCounts) {
    for (const auto& item : next++->items()) {
      count(this->*counts, item.key(), item.value().get<std::uint64_t>());
    }
  }
}

}  // namespace derail::props
