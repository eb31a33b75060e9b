#include "sim/check.h"

#include <fmt/format.h>

#include <algorithm>

#include "sim/simulation.h"
#include "sim/story.h"
#include "sim/strategy/split_mix.h"
#include "sim/strategy/strategies.h"

namespace derail::sim {
namespace {

constexpr int kShrinkRuns = 500;

struct Trial {
  std::vector<Fault> faults;
  std::string violated;
  Recording recording;
  std::vector<Event> events;
  std::uint64_t calls = 0;
};

class Checker {
 public:
  Checker(const CheckOptions& options, const std::function<void(Simulation&)>& body)
      : options_(options), body_(body) {}

  CheckResult search() const {
    std::uint64_t most_calls = 0;
    for (std::uint64_t run = 0; run < options_.runs; ++run) {
      SplitMix random(mix_seeds(options_.seed, run));
      const std::vector<Fault> faults = draw_faults(random, most_calls);
      Trial trial = attempt(
          faults, run % 3 == 2 ? pct_strategy(random.next()) : random_strategy(random.next()));
      most_calls = std::max(most_calls, trial.calls);
      if (!trial.violated.empty()) return report(run, shrink(std::move(trial)));
    }
    return {options_.runs};
  }

 private:
  std::vector<Fault> draw_faults(SplitMix& random, std::uint64_t calls) const {
    if (calls == 0 || options_.effects.empty() || options_.most_faults <= 0) return {};
    std::vector<Fault> faults(random.below(options_.most_faults + 1));
    for (Fault& fault : faults) {
      fault.effect = options_.effects[random.below(options_.effects.size())];
      // Most effects can strike only some of the calls, so early ones are favoured.
      fault.nth = 1 + random.below(std::max<std::uint64_t>(1, calls >> random.below(3)));
    }
    return faults;
  }

  Trial attempt(const std::vector<Fault>& drawn, std::unique_ptr<Strategy> strategy) const {
    std::vector<Fault> faults = options_.faults;
    faults.insert(faults.end(), drawn.begin(), drawn.end());
    World world(std::move(strategy), options_.storage, std::move(faults));
    WorldSimulation simulation(world);
    simulation.play(body_);
    return {drawn, simulation.violated(), world.choices().recording(),
            world.trace().release_events(), world.scheduler().calls()};
  }

  Trial shrink(Trial best) const {
    int runs_left = kShrinkRuns;
    const auto keep_if_it_fails = [&](const std::vector<Fault>& faults, Recording recording) {
      if (runs_left-- <= 0) return false;
      Trial trial = attempt(faults, replay_strategy(std::move(recording)));
      if (trial.violated != best.violated) return false;
      best = std::move(trial);
      return true;
    };
    for (std::size_t i = best.faults.size(); i-- > 0;) {
      std::vector<Fault> fewer = best.faults;
      fewer.erase(fewer.begin() + static_cast<std::ptrdiff_t>(i));
      if (!keep_if_it_fails(fewer, {})) keep_if_it_fails(fewer, best.recording);
    }
    shrink_recording([&] { return best.recording; },
                     [&](Recording fewer) { keep_if_it_fails(best.faults, std::move(fewer)); });
    return best;
  }

  CheckResult report(std::uint64_t run, const Trial& trial) const {
    std::string story =
        fmt::format("FAILED {}   seed {}, run {}\n", trial.violated, options_.seed, run);
    for (const std::string& line : tell_story(trial.events)) story += fmt::format("  {}\n", line);
    return {run + 1, trial.violated, story};
  }

  const CheckOptions& options_;
  const std::function<void(Simulation&)>& body_;
};

}  // namespace

CheckResult check(const CheckOptions& options, const std::function<void(Simulation&)>& body) {
  return Checker(options, body).search();
}

}  // namespace derail::sim
