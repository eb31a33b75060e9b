#pragma once

#include <cstdlib>
#include <thread>

#include "props/harness/shrink.h"
#include "props/harness/suite.h"

namespace derail::testing {

/// Ranks add to a counter, in the ways that the workload's steps name: "safe", "racy" (loses an
/// addition if it is preempted), "abort" or "hang".
class ToySuite final : public props::Suite {
 public:
  static constexpr props::Invariant kNothingLost{"nothing-lost", "Every addition counts."};

  /// Generates `odd_step` now and then, among safe ones.
  explicit ToySuite(std::string odd_step = "racy") : odd_step_(std::move(odd_step)) {}

  std::string_view name() const override { return "toy"; }
  std::vector<props::Invariant> invariants() const override { return {kNothingLost}; }

  props::Scenario generate(props::Draw& draw, const props::SearchSpace& /*space*/) const override {
    std::vector<std::string> steps(draw.between(5, 12));
    for (std::string& step : steps) step = draw.chance(0.02) ? odd_step_ : "safe";
    return {.workload = {{"world", draw.between(2, 4)}, {"steps", steps}},
            .faults = {{.effect = sim::Effect::delay, .nth = draw.between(1, 5)}}};
  }

  std::vector<Json> simpler(const Json& workload) const override {
    std::vector<Json> results;
    const int world = workload["world"];
    if (world > 1) results.push_back({{"world", world - 1}, {"steps", workload["steps"]}});
    for (const auto& steps :
         props::with_stretches_cut(workload["steps"].get<std::vector<std::string>>())) {
      results.push_back({{"world", world}, {"steps", steps}});
    }
    return results;
  }

  void run(const JsonView& workload, props::Run& run) const override {
    const std::vector<JsonView> steps = workload["steps"].items();
    const std::int64_t world = workload["world"].integer(1, 8);
    std::int64_t total = 0;
    run.world().start_ranks(static_cast<int>(world), [&](const Env& /*env*/) {
      for (const JsonView& step : steps) {
        if (step.string() == "abort") std::abort();
        if (step.string() == "hang") std::this_thread::sleep_for(std::chrono::hours(1));
        run.world().yield();
        const std::int64_t seen = total;
        if (step.string() == "racy") run.world().yield();
        total = seen + 1;
        run.world().note("counts " + std::to_string(total));
      }
    });
    if (!run.run_processes().all_returned()) return;
    run.check(kNothingLost, total == world * std::ssize(steps),
              [] { return "an addition is lost"; });
  }

 private:
  std::string odd_step_;
};

}  // namespace derail::testing
