#include "props/tools/conform/judge.h"

#include <algorithm>

#include "props/tools/conform/loop_features.h"

namespace derail::props::conform {
namespace {

bool is_documented(const Description& target, const Words& features, const Words& settings) {
  const Words words = united(features, settings);
  return std::ranges::all_of(features, [&](const std::string& feature) {
    return std::ranges::any_of(target.documented, [&](const Words& use) {
      return use.contains(feature) && includes(words, use);
    });
  });
}

}  // namespace

Outcome Judge::outcome(const Case& test, int stage) {
  // A config that is refused is refused for every loop.
  const Key of_config = {describe({{test.loop.gas, test.loop.managed}, test.settings}, true),
                         stage};
  const Key of_case = {describe(test, true), stage};
  for (const Key& key : {of_config, of_case}) {
    if (const auto known = outcomes_.find(key); known != outcomes_.end()) return known->second;
  }
  Outcome outcome = target_.run(test, stage);
  ++engines_started_;
  breakdowns_ += outcome.broke_down() ? 1 : 0;
  outcomes_[outcome.refused() && !outcome.refused_op ? of_config : of_case] = outcome;
  return outcome;
}

bool Judge::departs(const Case& test, int stage) {
  return !outcome(test, stage).same_as(expected_outcome(test));
}

Kind Judge::kind(const Case& test, int stage) {
  const Description& target = target_.description();
  const Outcome actual = outcome(test, stage);
  if (actual.refused()) return Kind::refused;
  const Words features = features_of(test.loop).all();
  if (is_documented(target, features, test.settings)) return Kind::wrong;
  const auto ruled_out = [&](const std::string& feature) {
    return target.ruled_out.contains(feature);
  };
  if (std::ranges::any_of(features, ruled_out)) return Kind::differs;
  const Words words = united(features, test.settings);
  for (const int other_stage : target.stages) {
    const auto spoils = [&](const auto& wrong) {
      return wrong.second.contains(other_stage) && includes(words, wrong.first);
    };
    if (std::ranges::any_of(distrusted_, spoils)) continue;
    const Outcome other = outcome(test, other_stage);
    if (!other.refused() && !other.same_as(actual)) return Kind::stage_dependent;
  }
  return Kind::differs;
}

Case Judge::with_fewest_settings(const Case& test, int stage) {
  const Outcome actual = outcome(test, stage);
  Case fewest = test;
  for (const Words& settings : target_.description().variants_of(test.probe)) {
    if (settings.size() >= fewest.settings.size() || !includes(test.settings, settings)) continue;
    const Outcome other = outcome({test.loop, settings, test.probe}, stage);
    if (!other.same_as(actual) || other.refused_op != actual.refused_op) continue;
    // A setting also matters if it is what makes the other stages, or the manual, disagree.
    const Kind without = kind({test.loop, settings, test.probe}, stage);
    if (is_fault(without) || without <= kind(test, stage)) fewest.settings = settings;
  }
  return fewest;
}

Case Judge::with_plainest_probe(const Case& test, int stage) {
  if (test.probe == Probe::plain) return test;
  const Description& target = target_.description();
  const Words variant = without(test.settings, target.probe_words(test.settings));
  if (Case plain{test.loop, variant}; departs(plain, stage)) return plain;
  if (target.models.empty()) return test;
  const Case layered{test.loop, united(variant, target.models[0]), Probe::model};
  const bool offered = std::ranges::count(target.models, layered.settings) > 0;
  return offered && departs(layered, stage) ? layered : test;
}

bool Judge::differs_from_counted_windows(const Case& test, int stage) {
  const std::vector<Update> windows = contract_outcome(test.loop).updates;
  const auto size = [](const Update& window) { return window.counts.size(); };
  if (windows.empty()) return false;
  const std::size_t gas = size(windows[0]);
  if (!std::cmp_equal(std::ranges::count(windows, gas, size), windows.size())) return false;
  const Loop counted{static_cast<int>(gas), true, parse_ops("backward step", gas * windows.size())};
  return !std::ranges::equal(outcome(test, stage).updates,
                             outcome({counted, test.settings, test.probe}, stage).updates, {},
                             &Update::counts, &Update::counts);
}

}  // namespace derail::props::conform
