// A crash, and a failure, at every storage call of save, prune and restore.

#include <fmt/ranges.h>
#include <gtest/gtest.h>

#include "props/harness/execute.h"
#include "props/suites/checkpoint/suite.h"

namespace derail::props {
namespace {

using sim::Effect;
using sim::Profile;

/// A first save, one that makes a pass delete, a step saved again, and a restore.
constexpr std::string_view kWorkload = R"({
  "ranks": 2, "keep_checkpoint_max": 1, "exporter_type": "best",
  "ops": ["save 10", "eval 10 auc=0.5", "save 20", "eval 20 auc=0.75", "wait", "save 20", "wait",
          "restore"]
})";

class Sweep : public ::testing::TestWithParam<Profile> {
 protected:
  /// Returns the number of calls that `effect` could strike.
  static int strike_each_call(Effect effect, int schedules) {
    Scenario scenario{
        .suite = "checkpoint", .workload = parse_json(kWorkload, "sweep"), .storage = GetParam()};
    for (int nth = 1;; ++nth) {
      scenario.faults = {{.effect = effect, .call = "storage", .nth = nth}};
      bool struck = false;
      for (int schedule = 0; schedule < schedules; ++schedule) {
        scenario.schedule = {Schedule::Kind::random,
                             static_cast<std::uint64_t>(nth * 8 + schedule)};
        const Outcome outcome = execute(checkpoint_suite(), scenario);
        struck |= !outcome.strikes.empty();
        if (!outcome.violation) continue;
        ADD_FAILURE() << fmt::format("{}\n{}", fmt::join(story_lines(outcome), "\n"),
                                     format_scenario(scenario));
        return nth;
      }
      if (!struck) return nth - 1;
    }
  }
};

TEST_P(Sweep, AKillAtAnyStorageCallLosesNothing) {
  EXPECT_GT(strike_each_call(Effect::kill, 1), 50);
}

TEST_P(Sweep, APowerLossAtAnyStorageCallLosesNothing) {
  EXPECT_GT(strike_each_call(Effect::power_loss, 2), 50);
}

TEST_P(Sweep, AFailureOfAnyStorageCallLosesNothing) {
  EXPECT_GT(strike_each_call(Effect::error, 2), 50);
}

INSTANTIATE_TEST_SUITE_P(, Sweep, ::testing::Values(Profile::posix, Profile::nfs, Profile::object),
                         [](const auto& test) { return std::string(name_of(test.param)); });

}  // namespace
}  // namespace derail::props
