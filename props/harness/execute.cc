#include "props/harness/execute.h"

#include "model/env/probe.h"
#include "sim/storage/disk.h"
#include "sim/story.h"
#include "sim/strategy/split_mix.h"
#include "sim/strategy/strategies.h"

namespace derail::props {
namespace {

std::unique_ptr<sim::Strategy> strategy_for(const std::optional<Schedule>& schedule) {
  if (!schedule) return sim::replay_strategy({});
  switch (schedule->kind) {
    case Schedule::Kind::random:
      return sim::random_strategy(schedule->seed);
    case Schedule::Kind::pct:
      return sim::pct_strategy(schedule->seed);
    case Schedule::Kind::recorded:
      break;
  }
  return sim::replay_strategy(schedule->recording);
}

std::uint64_t hits_of(std::string_view probe) {
  std::uint64_t hits = 0;
  for (const ProbeSite* site : probe_sites()) hits += site->name == probe ? site->hits.load() : 0;
  return hits;
}

}  // namespace

Outcome execute(const Suite& suite, const Scenario& scenario, const RunOptions& options) {
  return execute(suite, scenario, options, strategy_for(scenario.schedule));
}

Outcome execute(const Suite& suite, const Scenario& scenario, const RunOptions& options,
                std::unique_ptr<sim::Strategy> strategy) {
  sim::World world(std::move(strategy), scenario.storage, scenario.faults);
  if (options.snapshots) world.trace().take_snapshots([&] { return world.disk().snapshot(); });
  if (options.addresses) world.faults().keep_calls();
  sim::Scheduler& scheduler = world.scheduler();
  scheduler.follow(scenario.script);
  // Its recordings answer by position, and have no answers for the middle of a listing.
  if (scenario.version == 1) scheduler.keep_calls_whole();
  if (options.transcript) {
    scheduler.holds().keep_points();
    scheduler.answers().keep_log();
  }
  if (options.instant_calls) scheduler.set_call_time({});
  std::map<std::string, std::uint64_t> hits_before;
  for (const std::string& probe : scenario.reaches) hits_before[probe] = hits_of(probe);
  Run run(world, options.bug, options.device);
  run.watch_only(options.only_invariant);
  suite.run(JsonView(scenario.workload, scenario.source, "workload"), run);

  Outcome outcome{.violation = run.violation(),
                  .events = world.trace().release_events(),
                  .digest = world.trace().digest(),
                  .recording = world.choices().recording(),
                  .calls = scheduler.calls(),
                  .evaluations = run.evaluations(),
                  .excuses = run.excuses(),
                  .strikes = world.faults().strikes(),
                  .addresses = world.faults().addresses(),
                  .updates = run.updates(),
                  .concluded = run.concluded(),
                  .figures = run.figures(),
                  .measured = run.measured(),
                  .holds = scheduler.holds().results(),
                  .answers_used = scheduler.answers().answers_used(),
                  .crash_rules_used = scheduler.answers().rules_used(),
                  .points = scheduler.holds().release_points(),
                  .answers = scheduler.answers().release_log()};
  for (const auto& [probe, hits] : hits_before) {
    if (hits_of(probe) == hits) outcome.probes_missed.push_back(probe);
  }
  for (std::size_t i = 0; i < scenario.faults.size(); ++i) {
    if (!world.faults().has_struck(i)) outcome.idle_faults.push_back(i);
  }
  return outcome;
}

Scenario draw_scenario(const Suite& suite, std::uint64_t seed, const SearchSpace& space,
                       SearchStrategy strategy) {
  sim::SplitMix random(seed);
  const bool mixed = strategy <= SearchStrategy::mixed;
  const bool swarm = mixed ? random.below(2) == 0 : strategy == SearchStrategy::swarm;
  const bool pct = mixed ? random.below(3) == 0 : strategy == SearchStrategy::pct;
  Draw draw(random.next(), swarm);
  Scenario scenario = suite.generate(draw, space);
  scenario.suite = suite.name();
  scenario.schedule = {pct ? Schedule::Kind::pct : Schedule::Kind::random,
                       random.next() >> (64 - kSeedBits)};
  return scenario;
}

std::vector<std::string> story_lines(const Outcome& outcome) {
  return sim::tell_story(outcome.events);
}

}  // namespace derail::props
