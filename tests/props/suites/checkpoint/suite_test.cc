#include "props/suites/checkpoint/suite.h"

#include <fmt/ranges.h>
#include <gmock/gmock.h>

#include <set>

#include "props/harness/execute.h"
#include "props/zoo/checkpoint/bugs.h"
#include "tests/support/fault_targets.h"
#include "tests/support/paths.h"

namespace derail::props {
namespace {

using sim::Profile;

std::string failure_of(const Scenario& scenario, const Outcome& outcome) {
  return fmt::format("{}\n{}", fmt::join(story_lines(outcome), "\n"), format_scenario(scenario));
}

class CheckpointSearch : public ::testing::TestWithParam<Profile> {};

TEST_P(CheckpointSearch, TheReferenceHoldsEveryInvariant) {
  std::set<std::string_view> evaluated;
  std::size_t faults = 0;
  std::size_t idle_faults = 0;
  for (std::uint64_t seed = 0; seed < 400; ++seed) {
    const Scenario scenario = draw_scenario(checkpoint_suite(), seed, {.storage = GetParam()});
    const Outcome outcome = execute(checkpoint_suite(), scenario);
    ASSERT_FALSE(outcome.violation) << failure_of(scenario, outcome);
    for (const auto& evaluation : outcome.evaluations) evaluated.insert(evaluation.first);
    faults += scenario.faults.size();
    idle_faults += outcome.idle_faults.size();
  }
  for (const Invariant& invariant : checkpoint_suite().invariants()) {
    // On an object store, whatever is visible is durable.
    if (GetParam() == Profile::object && invariant.name == "prune-relies-on-durable") continue;
    EXPECT_THAT(evaluated, ::testing::Contains(invariant.name));
  }
  EXPECT_LT(idle_faults, faults / 2);
}

TEST_P(CheckpointSearch, ARunRepeatsFromItsRecording) {
  for (std::uint64_t seed = 0; seed < 20; ++seed) {
    Scenario scenario = draw_scenario(checkpoint_suite(), seed, {.storage = GetParam()});
    const Outcome first = execute(checkpoint_suite(), scenario);
    scenario.schedule = {.kind = Schedule::Kind::recorded, .recording = first.recording};
    EXPECT_EQ(execute(checkpoint_suite(), scenario).digest, first.digest);
  }
}

INSTANTIATE_TEST_SUITE_P(, CheckpointSearch,
                         ::testing::Values(Profile::posix, Profile::nfs, Profile::object),
                         [](const auto& test) { return std::string(name_of(test.param)); });

TEST(CheckpointSuite, ShrinkingGivesValidWorkloadsAndEnds) {
  for (std::uint64_t seed = 0; seed < 20; ++seed) {
    Json workload = draw_scenario(checkpoint_suite(), seed).workload;
    for (int steps = 0;; ++steps) {
      ASSERT_LT(steps, 200) << workload;
      const std::vector<Json> simpler = checkpoint_suite().simpler(workload);
      if (simpler.empty()) break;
      workload = simpler.back();
    }
  }
}

TEST(CheckpointSuite, EnumeratedScenariosHold) {
  const Enumeration enumeration = checkpoint_enumeration();
  for (std::uint64_t number = 0; number < enumeration.size; ++number) {
    const Scenario scenario = enumeration.at(number).value();
    const Outcome outcome = execute(checkpoint_suite(), scenario);
    EXPECT_FALSE(outcome.violation) << failure_of(scenario, outcome);
  }
}

TEST(CheckpointSuite, EachKnownBugHasAScenarioThatFailsOnlyWithIt) {
  for (const Bug& bug : checkpoint_bugs()) {
    Scenario scenario = read_scenario(
        testing::source_path(fmt::format("fixtures/scenarios/zoo/{}.json", bug.name)));
    bool caught = false;
    // The plainest schedule, then others, so that a change to the manager needs no new recording.
    for (std::uint64_t seed = 0; seed < 200 && !caught; ++seed) {
      if (seed > 0) scenario.schedule = {Schedule::Kind::random, seed};
      const Outcome outcome = execute(checkpoint_suite(), scenario, {.bug = &bug});
      caught = outcome.violation && outcome.violation->invariant == bug.invariant;
    }
    EXPECT_TRUE(caught) << bug.name;
    EXPECT_FALSE(execute(checkpoint_suite(), scenario).violation) << bug.name;
  }
}

TEST(CheckpointFaults, KnowsEveryAddressOfItsCalls) {
  testing::expect_every_address_is_possible(checkpoint_suite(), 200);
}

}  // namespace
}  // namespace derail::props
