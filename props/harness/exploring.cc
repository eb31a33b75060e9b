#include "props/harness/exploring.h"

#include <algorithm>
#include <utility>

#include "props/harness/script_json.h"
#include "sim/script/transcribe.h"
#include "sim/strategy/detours.h"
#include "sim/strategy/exhaustive.h"

namespace derail::props {
namespace {

/// A director's choices are in no recording, so the current run of `walk` becomes a script.
Scenario scripted(const Suite& suite, Scenario scenario, RunOptions options,
                  sim::DetourWalk& walk) {
  options.transcript = true;
  const Outcome outcome = execute(suite, scenario, options, walk.strategy());
  scenario.script = sim::transcribe_answers(outcome.answers);
  if (auto holds = sim::transcribe_order(outcome.points, kMostScriptEntries)) {
    scenario.script.holds = std::move(*holds);
  }
  scenario.faults = sim::transcribe_strikes(outcome.points);
  if (std::ranges::count(outcome.points, sim::kLand, &sim::Point::call) == 0 &&
      std::ranges::count(outcome.strikes, sim::Effect::lands_later) > 0) {
    // The run failed while its late request was still on the way.
    scenario.script.answers.push_back(
        {sim::Question::late_ms, info_of(sim::Question::late_ms).most});
  }
  return scenario;
}

}  // namespace

bool explore_crash_points(const Suite& suite, Scenario scenario, const RunOptions& options,
                          int preemptions, const Visit& visit) {
  bool stopped = false;
  const auto walk_until_no_fault_strikes = [&] {
    bool struck = false;
    sim::ExhaustiveWalk walk(preemptions);
    do {
      const Outcome outcome = execute(suite, scenario, options, walk.strategy());
      struck |= std::ranges::count(outcome.idle_faults, scenario.faults.size() - 1) == 0;
      stopped = !visit(scenario, outcome);
    } while (!stopped && walk.advance());
    return stopped || !struck;
  };
  walk_until_no_fault_strikes();
  for (const sim::Effect effect : {sim::Effect::kill, sim::Effect::power_loss}) {
    if (stopped) break;
    scenario.faults.push_back({effect});
    while (!walk_until_no_fault_strikes()) ++scenario.faults.back().nth;
    scenario.faults.pop_back();
  }
  return !stopped;
}

std::optional<RaceCounts> explore_detours(const Suite& suite, const Scenario& scenario,
                                          RunOptions options, int detours, const Visit& visit) {
  // Or else any two calls would conflict, over which of them comes before a timer.
  options.instant_calls = true;
  sim::DetourWalk walk(detours);
  RaceCounts counts{.scenarios = 1};
  do {
    ++counts.runs;
    Outcome outcome = execute(suite, scenario, options, walk.strategy());
    if (outcome.violation) {
      outcome.recording = {};
      visit(scripted(suite, scenario, options, walk), outcome);
      return std::nullopt;
    }
    if (!visit(scenario, outcome)) return std::nullopt;
  } while (walk.advance());
  counts.reduced = walk.reduced();
  return counts;
}

}  // namespace derail::props
