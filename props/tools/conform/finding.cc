#include "props/tools/conform/finding.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "props/tools/conform/loop_features.h"

namespace derail::props::conform {
namespace {

/// A script compares totals at its end, and those of a micro-batch that only moved are right again
/// by then.
Case up_to_first_difference(Case test, const Outcome& actual) {
  const std::vector<Update> expected = contract_outcome(test.loop).updates;
  const auto [ours, theirs] = std::ranges::mismatch(expected, actual.updates);
  std::size_t last = test.loop.ops.size() - 1;
  if (ours != expected.end()) last = std::min(last, ours->op);
  if (theirs != actual.updates.end()) last = std::min(last, theirs->op);
  test.loop.ops.resize(last + 1);
  return test;
}

}  // namespace

std::string_view name_of(Kind kind) {
  constexpr std::string_view kNames[] = {"wrong", "stage-dependent", "differs", "refused"};
  return kNames[static_cast<std::size_t>(kind)];
}

std::set<Symptom> Finding::symptoms() const { return symptoms_of(outcome(), example); }

std::string Finding::name() const {
  std::vector<std::string> words(cause.begin(), cause.end());
  std::ranges::stable_partition(words,
                                [&](auto& word) { return !example.settings.contains(word); });
  return words.empty() ? std::string(kAnyLoop) : fmt::to_string(fmt::join(words, "+"));
}

std::string Finding::headline() const {
  std::vector<std::string_view> features;
  for (const auto& [feature, meaning] : feature_meanings()) {
    if (cause.contains(feature)) features.push_back(meaning);
  }
  std::string text = features.empty() ? "any loop" : fmt::to_string(fmt::join(features, " and "));
  if (!example.settings.empty()) {
    text += fmt::format(", with {}", fmt::join(example.settings, " and "));
  }
  std::vector<std::string_view> effects;
  for (const Symptom symptom : symptoms()) effects.push_back(meaning_of(symptom));
  return fmt::format("{}: {}", text, fmt::join(effects, ", and "));
}

std::vector<std::string> Finding::story() const {
  std::vector lines = {describe(example)};
  for (const std::string& line : comparison(example, outcomes)) {
    lines.push_back("  " + line);
  }
  return lines;
}

ScriptRequest script_request(const Finding& finding, const Description& target) {
  ScriptRequest request{.test = finding.example, .stages = {finding.example_stage}};
  if (finding.symptoms().contains(Symptom::moved)) {
    request.test = up_to_first_difference(request.test, finding.outcome());
  }
  if (const auto& deviation = finding.outcome().deviation) {
    request.test.loop.ops.resize(deviation->op + 1);
  }
  if (is_fault(finding.kind) && !finding.outcome().broke_down()) {
    request.stages.clear();
    for (const auto& [stage, outcome] : finding.outcomes) {
      if (outcome.ending == Outcome::Ending::finished) request.stages.push_back(stage);
    }
  }
  request.title = fmt::format("{}, {}\n{}\n\n{}", target.title(), describe_stages(finding.stages),
                              finding.headline(), fmt::join(finding.story(), "\n"));
  return request;
}

Json to_json(const Finding& finding) {
  Json symptoms = Json::array();
  for (const Symptom symptom : finding.symptoms()) symptoms.push_back(name_of(symptom));
  Json actual = Json::object();
  for (const auto& [stage, outcome] : finding.outcomes) {
    actual[std::to_string(stage)] = to_json(outcome);
  }
  const Loop& loop = finding.example.loop;
  return {{"name", finding.name()},
          {"kind", name_of(finding.kind)},
          {"stages", finding.stages},
          {"summary", finding.headline()},
          {"symptoms", symptoms},
          {"gas", loop.gas},
          {"managed", loop.managed},
          {"settings", finding.example.settings},
          {"ops", format_ops(loop.ops)},
          {"expected", to_json(expected_outcome(finding.example))},
          {"actual", actual},
          {"found_at_run", finding.found_at_run}};
}

}  // namespace derail::props::conform
