#include "props/tools/run/plan.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <ranges>

#include "model/env/error.h"
#include "tests/props/tools/run/made_up_run.h"

namespace derail::props::job {
namespace {

using ::testing::Contains;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::StartsWith;

class JobPlan : public ::testing::Test {
 protected:
  Plan plan(std::set<const Check*> asked = {all_checks().begin(), all_checks().end()}) const {
    return {{job_, reference_, seed_, loses_power_}, std::move(asked)};
  }

  static std::vector<std::string> names(const Plan& plan, std::uint64_t from, std::uint64_t to) {
    std::vector<std::string> names;
    for (std::uint64_t number = from; number < to; ++number) {
      const Case each = plan.at(number);
      names.push_back(fmt::format("{}: {}{}{}", each.check->name(), each.kind,
                                  each.variety.empty() ? "" : ", ", each.variety));
    }
    return names;
  }
  static std::vector<std::string> names(const Plan& plan) {
    return names(plan, 0, plan.planned().size());
  }

  JobSpec job_{{"python", "train.py"}, 2};
  Reference reference_ = made_up_reference();
  std::uint64_t seed_ = 1;
  bool loses_power_ = false;
};

TEST_F(JobPlan, EachKindOfCaseComesBeforeAnyIsRepeated) {
  EXPECT_THAT(
      names(plan(), 0, 12),
      ElementsAre("gradients: account", "resume: stop", "schedule: late completion",
                  "preempt: kill", "preempt: error", "resume: stop, second resume",
                  "schedule: order", "preempt: error, in the last write", "preempt: SIGTERM",
                  "preempt: kill, in recovery", "preempt: kill, of one rank", "preempt: kill"));
}

TEST_F(JobPlan, StopsAfterEverySaveAndKillsAtEachKindOfChangeInALaterOne) {
  const Plan all = plan();
  std::vector<sim::Fault> alone;
  for (const Case& each : all.planned()) {
    if (each.scenario.faults.size() == 1) alone.push_back(each.scenario.faults[0]);
  }
  for (const int update : {2, 4, 6}) EXPECT_THAT(alone, Contains(stop_after_save(1, update)));
  for (const char* call : {"write", "rename"}) {
    const sim::Fault kill{sim::Effect::kill_all, "rank 0", call, "", "job 1 update 4"};
    EXPECT_EQ(std::ranges::count(alone, kill), 1) << call;
  }
}

TEST_F(JobPlan, StopsFirstWhereUpdatesAreLeft) {
  reference_.save_updates = {2, 6};
  EXPECT_THAT(plan({check_named("resume")}).at(0).scenario.faults,
              ElementsAre(stop_after_save(1, 2)));
}

TEST_F(JobPlan, FailsTheCallsOfAnOnlySaveThoughOtherWritesFollowIt) {
  reference_.save_updates = {2};
  // The denial, and one for each kind of change.
  EXPECT_GE(std::ranges::count(names(plan()), "preempt: error"), 3);
}

TEST_F(JobPlan, LosesPowerOnlyIfAsked) {
  EXPECT_THAT(names(plan(), 0, 500), Not(Contains("preempt: power failure")));
  loses_power_ = true;
  EXPECT_THAT(names(plan(), 0, 8), Contains("preempt: power failure"));
}

TEST_F(JobPlan, DrawnCasesDependOnTheSeedAndTheNumberAlone) {
  const auto drawn = [&](std::uint64_t number) { return to_json(plan().at(number).scenario); };
  const Json first = drawn(300);
  EXPECT_NE(drawn(303), first);
  EXPECT_EQ(drawn(300), first);
  EXPECT_THAT(names(plan(), 300, 303),
              ElementsAre(StartsWith("preempt"), "resume: stop", "schedule: order"));
  seed_ = 2;
  EXPECT_NE(drawn(300), first);
}

TEST_F(JobPlan, HasOnlyTheChecksThatAreAskedForAndCanRun) {
  EXPECT_THAT(names(plan({check_named("resume")}), 0, 20), Each(StartsWith("resume")));

  reference_.incomparable = "a second run differs";
  EXPECT_EQ(plan().obstacle(check_named("resume")).reason, reference_.incomparable);
  EXPECT_FALSE(plan().obstacle(check_named("preempt")));

  reference_.uninterrupted.ranks.resize(1);
  reference_.has_choices = false;
  reference_.no_restarts = {true, "it saves nothing"};
  EXPECT_THAT(names(plan()), ElementsAre("gradients: account"));
  EXPECT_FALSE(plan().is_endless());
  for (const char* name : {"resume", "preempt", "schedule", "data", "outputs", "same-as"}) {
    EXPECT_TRUE(plan().obstacle(check_named(name)).is_not_applicable) << name;
  }
}

TEST_F(JobPlan, AJobThatIsWrongUninterruptedGetsOneRun) {
  reference_.uninterrupted.ranks[1].steps[3].is_finite = false;
  EXPECT_THAT(names(plan()), ElementsAre("gradients: uninterrupted run"));
  reference_.uninterrupted.end = sim::job::JobEnd::hung;
  EXPECT_THAT(names(plan()), ElementsAre("schedule: uninterrupted run"));
  EXPECT_THAT(names(plan({check_named("gradients"), check_named("preempt")})),
              ElementsAre("preempt: uninterrupted run"));
}

TEST_F(JobPlan, AWorkloadNamesTheCheckThatWatchesIt) {
  const auto read = [](const Json& json) { return read_workload(JsonView(json, "workload")); };
  Json workload = plan().at(0).scenario.workload;
  EXPECT_EQ(workload["gradients"], true);
  EXPECT_EQ(read(workload).watcher, check_named("gradients"));
  EXPECT_EQ(plan().at(2).scenario.workload["poison"], true);
  EXPECT_EQ(read(plan().at(1).scenario.workload).watcher, check_named("resume"));
  EXPECT_EQ(read(plan().at(3).scenario.workload).watcher, nullptr);

  workload["jobs"] = 2;
  EXPECT_THAT([&] { read(workload); }, ::testing::ThrowsMessage<UsageError>(HasSubstr("1 job")));
  workload.update({{"jobs", 1}, {"poison", true}});
  EXPECT_THAT([&] { read(workload); }, ::testing::ThrowsMessage<UsageError>(HasSubstr("poison")));
}

TEST_F(JobPlan, AnOlderWorkloadComparesItsFormsInTheGradientsRun) {
  const auto watcher = [](const Json& json) {
    return read_workload(JsonView(json, "workload")).watcher;
  };
  job_.other_ranks = 1;
  Json workload = plan().at(0).scenario.workload;
  EXPECT_EQ(watcher(workload), check_named("gradients"));
  workload.erase("forms");
  EXPECT_EQ(watcher(workload), check_named("same-as"));
  workload["cause"] = "gradient-dropped";
  EXPECT_EQ(watcher(workload), check_named("gradients"));
}

}  // namespace
}  // namespace derail::props::job
