#include <fmt/ranges.h>
#include <gmock/gmock.h>

#include <filesystem>

#include "model/checkpoint/manager_state.h"
#include "model/checkpoint/prune/pass.h"
#include "props/harness/replay.h"
#include "props/harness/scripting.h"
#include "props/harness/shrink.h"
#include "props/suites/checkpoint/suite.h"
#include "props/zoo/checkpoint/bugs.h"
#include "sim/script/transcribe.h"
#include "tests/support/paths.h"

namespace derail::props {
namespace {

using ::testing::Contains;
using ::testing::HasSubstr;

/// `bug`, and a harmless call more in each save and each pass, as a later commit might add.
Bug with_extra_calls(Bug bug) {
  bug.plant_in_manager = [plant = bug.plant_in_manager](ManagerParts& parts) {
    if (plant) plant(parts);
    const auto look = [](RetryingStorage& handle) {
      try {
        handle.storage().stat("elsewhere");
      } catch (const StorageError&) {
        // Nothing depends on it.
      }
    };
    parts.run_save = [look, real = parts.run_save](ManagerState& state, const auto& save) {
      RetryingStorage handle = state.open_handle();
      look(handle);
      real(state, save);
    };
    parts.run_pass = [look, real = parts.run_pass](ManagerState& state, const PassContext& pass) {
      look(pass.handle);
      return real(state, pass);
    };
  };
  return bug;
}

std::vector<std::string> calls_of(const Outcome& outcome) {
  std::vector<std::string> calls;
  for (const sim::Event& event : outcome.events) {
    if (event.kind == sim::EventKind::call) calls.push_back(event.lane + ": " + event.text);
  }
  return calls;
}

TEST(CheckpointScripts, ATranscriptRepeatsAlmostEveryRunCallForCall) {
  constexpr int kRuns = 150;
  int repeated = 0;
  for (int seed = 0; seed < kRuns; ++seed) {
    Scenario scenario = draw_scenario(checkpoint_suite(), seed);
    const Outcome original = execute(checkpoint_suite(), scenario, {.transcript = true});
    scenario.schedule.reset();
    scenario.script = sim::transcribe_answers(original.answers);
    scenario.script.holds = sim::transcribe_order(original.points, SIZE_MAX).value();
    scenario.faults = sim::transcribe_strikes(original.points);
    EXPECT_NO_THROW(require_possible_addresses(scenario, *checkpoint_suite().fault_targets()));
    repeated += calls_of(execute(checkpoint_suite(), scenario)) == calls_of(original) ? 1 : 0;
  }
  // Two tasks of one process can have one name, and then an address cannot tell them apart.
  EXPECT_GE(repeated, kRuns * 95 / 100);
}

TEST(CheckpointScripts, EachBugsScriptStillFailsWithExtraCalls) {
  int with_holds = 0;
  for (const Bug& bug : checkpoint_bugs()) {
    const auto fails = [&](const Scenario& scenario, const Bug& planted) {
      const auto violation = execute(checkpoint_suite(), scenario, {.bug = &planted}).violation;
      return violation && violation->invariant == bug.invariant;
    };
    Scenario scenario;
    for (int seed = 0; seed == 0 || !fails(scenario, bug); ++seed) {
      ASSERT_LT(seed, 20'000) << bug.name;
      scenario = draw_scenario(checkpoint_suite(), seed);
    }
    scenario = with_script(checkpoint_suite(), shrink(checkpoint_suite(), scenario, {.bug = &bug}),
                           {.bug = &bug});
    SCOPED_TRACE(bug.name + format_scenario(scenario));
    EXPECT_FALSE(scenario.schedule);
    EXPECT_LE(scenario.script.holds.size(), 4);
    EXPECT_TRUE(fails(scenario, with_extra_calls(bug)));
    with_holds += scenario.script.holds.empty() ? 0 : 1;
  }
  EXPECT_GE(with_holds, 3);
}

TEST(CheckpointScripts, EachRegressionDoesAllItSaysInItsFirstRunAlsoWithExtraCalls) {
  const Bug extra_calls = with_extra_calls({});
  int files = 0;
  for (const auto& entry : std::filesystem::directory_iterator(
           testing::source_path("fixtures/scenarios/regressions"))) {
    const Scenario scenario = read_scenario(entry.path());
    SCOPED_TRACE(scenario.source);
    EXPECT_TRUE(must_not_be_stale(scenario));
    EXPECT_FALSE(scenario.reaches.empty());
    EXPECT_FALSE(scenario.schedule);
    if (scenario.suite != "checkpoint") continue;
    ++files;
    for (const Bug* bug : {static_cast<const Bug*>(nullptr), &extra_calls}) {
      const Replay first = replay(checkpoint_suite(), scenario, {.bug = bug}, [] { return false; });
      EXPECT_FALSE(first.outcome.violation);
      EXPECT_THAT(first.notes, ::testing::IsEmpty());
    }
  }
  EXPECT_GE(files, 21);
}

TEST(CheckpointStory, ShowsAnUnfinishedSaveAndWhatWasNotSynced) {
  const auto bugs = checkpoint_bugs();
  const Bug& bug = *std::ranges::find(bugs, "manifest-synced-before-written", &Bug::name);
  const Scenario scenario{.suite = "checkpoint",
                          .workload = {{"ops", {"save 10", "save 20"}}},
                          .faults = {{.effect = sim::Effect::kill, .during = "save 10"}}};
  const auto story = story_lines(execute(checkpoint_suite(), scenario, {.bug = &bug}));
  EXPECT_THAT(story, Contains(HasSubstr("save(10) begins")));
  EXPECT_THAT(story, Contains(::testing::ContainsRegex("^not synced: write .*/manifest-")));
}

}  // namespace
}  // namespace derail::props
