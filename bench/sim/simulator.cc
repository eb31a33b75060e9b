// How fast the simulator runs, and how that changes with ranks, steps, checkpoints and jobs.

#include <benchmark/benchmark.h>
#include <fmt/format.h>
#include <sched.h>

#include "bench/support/memory.h"
#include "bench/support/timing.h"
#include "props/harness/search.h"
#include "props/zoo/catalog.h"

namespace derail::bench {
namespace {

using props::Scenario;

/// Keeps the process on one core, as the workers of a search are.
class OneCore {
 public:
  OneCore() {
    ::sched_getaffinity(0, sizeof before_, &before_);
    cpu_set_t one;
    CPU_ZERO(&one);
    // Always the same core, since pooled threads stay where they were started.
    static const int core = ::sched_getcpu();
    CPU_SET(core, &one);
    ::sched_setaffinity(0, sizeof one, &one);
  }
  ~OneCore() { ::sched_setaffinity(0, sizeof before_, &before_); }

 private:
  cpu_set_t before_{};
};

Scenario saves(std::int64_t count) {
  std::vector<std::string> ops;
  for (std::int64_t save = 1; save <= count; ++save) {
    ops.push_back(fmt::format("save {}", 10 * save));
    if (save == count / 2) ops.emplace_back("power_loss");
  }
  return {.suite = "checkpoint",
          .workload = {{"ranks", 2}, {"keep_checkpoint_max", 2}, {"ops", ops}}};
}

Scenario micro_steps(std::int64_t ranks, std::int64_t count) {
  const Json config = {{"zero_optimization", {{"stage", 2}}}, {"gradient_accumulation_steps", 3}};
  return {.suite = "zero",
          .workload = {{"ops", "backward step"},
                       {"repeat", count},
                       {"world", ranks},
                       {"config", config},
                       {"model", {{"kind", "mlp"}, {"layers", {{{"size", 4}}, {{"size", 4}}}}}}}};
}

/// Whole runs, checks included, each under another random schedule.
void run_scenario(benchmark::State& state, Scenario scenario) {
  const OneCore one_core;
  const props::Suite& suite = *props::find_suite(scenario.suite, "benchmark").suite;
  std::uint64_t runs = 0;
  std::uint64_t events = 0;
  for ([[maybe_unused]] const auto iteration : state) {
    scenario.schedule = {props::Schedule::Kind::random, runs++};
    const props::Outcome outcome = execute(suite, scenario);
    events += outcome.events.size();
    if (outcome.violation) return state.SkipWithError(outcome.violation->explanation);
  }
  using benchmark::Counter;
  state.counters["runs/s"] = Counter(static_cast<double>(runs), Counter::kIsRate);
  state.counters["events"] = Counter(static_cast<double>(events), Counter::kAvgIterations);
  state.counters["s/event"] =
      Counter(static_cast<double>(events), Counter::kIsRate | Counter::kInvert);
}

props::SearchOptions plain_search(std::int64_t runs, int jobs) {
  return {.suites = props::all_suites(), .runs = runs, .workers = {.jobs = jobs}};
}

// These two fork, so they come before any run in this process.
void two_jobs_against_one(benchmark::State& state) {
  for ([[maybe_unused]] const auto iteration : state) {
    props::SearchResult one;
    props::SearchResult two;
    const double one_s = seconds_for([&] { one = search(plain_search(state.range(0), 1)); });
    const double two_s = seconds_for([&] { two = search(plain_search(state.range(0), 2)); });
    if (one.tally.digest != two.tally.digest) return state.SkipWithError("the digests differ");
    state.counters["speedup"] = one_s / two_s;
    state.counters["runs/s"] = static_cast<double>(state.range(0)) / two_s;
  }
}

void memory_over_runs(benchmark::State& state) {
  const auto runs = static_cast<std::uint64_t>(state.range(0));
  const props::SearchOptions options = plain_search(state.range(0), 1);
  props::WorkPlan plan{.items = 1};
  plan.work = [&](std::uint64_t /*item*/, props::Worker& worker) {
    for (std::uint64_t run = 1; run <= runs && worker.keep_going(); ++run) {
      const auto [suite, scenario] = scenario_of_run(options, run);
      if (execute(*suite, scenario).violation) worker.send({{"violations", 1}});
      if (run == runs / 10) worker.send({{"MiB at 10%", resident_mib()}});
    }
    worker.send({{"MiB at the end", resident_mib()}});
  };
  plan.on_message = [&](const Json& message) {
    state.counters[message.begin().key()] = message.front().get<double>();
    return true;
  };
  plan.on_lost = [](std::uint64_t /*item*/, const std::string& /*how*/) { return false; };
  for ([[maybe_unused]] const auto iteration : state) run_in_workers(plan);
  if (state.counters.contains("violations") || !state.counters.contains("MiB at the end")) {
    state.SkipWithError("a run failed");
  }
}

void checkpoint_saves(benchmark::State& state) { run_scenario(state, saves(state.range(0))); }
void zero_ranks_steps(benchmark::State& state) {
  run_scenario(state, micro_steps(state.range(0), state.range(1)));
}

BENCHMARK(two_jobs_against_one)->Arg(1500)->Iterations(1)->UseRealTime()->Unit(benchmark::kSecond);
BENCHMARK(memory_over_runs)->Arg(5'000)->Iterations(1)->UseRealTime()->Unit(benchmark::kSecond);
BENCHMARK(memory_over_runs)
    ->Name("long_memory_over_runs")
    ->Arg(100'000)
    ->Iterations(1)
    ->UseRealTime()
    ->Unit(benchmark::kSecond);
BENCHMARK(checkpoint_saves)
    ->Arg(6)
    ->Arg(60)
    ->Arg(600)
    ->UseRealTime()
    ->Unit(benchmark::kMillisecond);
BENCHMARK(zero_ranks_steps)
    ->Args({4, 3})
    ->Args({4, 30})
    ->Args({40, 3})
    ->Args({400, 3})
    ->Args({1024, 3})
    ->UseRealTime()
    ->Unit(benchmark::kMillisecond);

}  // namespace
}  // namespace derail::bench
