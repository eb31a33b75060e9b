#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "model/checkpoint/store/file_ops.h"
#include "model/env/hash.h"
#include "props/harness/exploring.h"
#include "props/suites/checkpoint/suite.h"
#include "props/zoo/checkpoint/wrappers.h"
#include "sim/strategy/detours.h"

namespace derail::props {
namespace {

bool is_power_loss(const sim::Event& event) { return event.text.starts_with("power loss"); }

bool changes_storage(const sim::Event& event) {
  return std::ranges::any_of(std::array{"create ", "append ", "write ", "fsync ", "mkdir ",
                                        "rename ", "unlink ", "rmdir ", "put ", "delete "},
                             [&](const char* call) { return event.text.starts_with(call); });
}

/// What each task did and was told, whatever the order among tasks. Before a power loss, only what
/// they changed counts.
std::uint64_t behaviour_of(const Outcome& outcome) {
  std::map<std::string, std::multiset<std::string>> by_lane;
  bool awaits_loss = std::ranges::any_of(outcome.events, is_power_loss);
  for (const sim::Event& event : outcome.events) {
    // Only the last few of these are told, so which they are depends on the order among tasks.
    if (event.text.starts_with("not synced")) continue;
    awaits_loss &= !is_power_loss(event);
    if (!awaits_loss || changes_storage(event)) by_lane[event.lane].insert(event.text);
  }
  std::uint64_t hash = 0;
  for (const auto& [lane, texts] : by_lane) {
    for (const std::string& text : texts) hash = hash_bytes(lane + text, hash);
  }
  return hash;
}

struct Walked {
  std::set<std::uint64_t> behaviours;
  std::size_t runs = 0;
};

Walked walk_through(const Scenario& scenario, int detours, bool reduces) {
  Walked walked;
  sim::DetourWalk walk(detours, reduces);
  do {
    const Outcome outcome =
        execute(checkpoint_suite(), scenario, {.instant_calls = true}, walk.strategy());
    EXPECT_FALSE(outcome.violation);
    walked.behaviours.insert(behaviour_of(outcome));
    ++walked.runs;
  } while (walk.advance());
  return walked;
}

void expect_reduction_loses_nothing(const Scenario& scenario, int detours) {
  SCOPED_TRACE(dump_json(to_json(scenario)));
  const Walked all = walk_through(scenario, detours, false);
  const Walked reduced = walk_through(scenario, detours, true);
  EXPECT_EQ(reduced.behaviours.size(), all.behaviours.size());
  EXPECT_LT(reduced.runs, all.runs);
  EXPECT_GT(all.behaviours.size(), 10);
}

TEST(Races, TheReductionLosesNoBehaviourWithinOneDetour) {
  for (const Scenario& race : checkpoint_races()) expect_reduction_loses_nothing(race, 1);
}

TEST(Races, TheReductionLosesNoBehaviourWithinTwoDetours) {
  const Json workload = {{"keep_checkpoint_max", 1}, {"ops", {"other_job save 20", "save 10"}}};
  expect_reduction_loses_nothing(
      {.suite = "checkpoint", .workload = workload, .storage = sim::Profile::object}, 2);
}

TEST(Races, TheReductionLosesNoBehaviourWithinTwoDetoursOnAFileSystem) {
  const Json workload = {{"ops", {"evaluator eval 10 auc=1", "save 10"}}};
  expect_reduction_loses_nothing({.suite = "checkpoint", .workload = workload}, 2);
}

TEST(Races, TheReductionLosesNoBehaviourWithinThreeDetours) {
  const Json workload = {{"ops", {"reader latest", "save 10"}}};
  expect_reduction_loses_nothing(
      {.suite = "checkpoint", .workload = workload, .storage = sim::Profile::object}, 3);
}

/// Checks that a step still has the save that expired, and then takes the directory by its name.
struct RemovesByName : WrappedStore {
  using WrappedStore::WrappedStore;
  void retire(const Listing& listing, const Removal& removal, std::vector<Step>& retired) override {
    for (const CheckpointInfo& expired : removal.expired) {
      const auto head = read_head(handle_, look_up(checkpoint_name(expired.step), expired.step));
      if (!head || id_of(*head) != id_of(expired)) continue;
      const Leftover trash{LeftoverKind::trash, {expired.sequence, -1, expired.writer}};
      move_if_there(handle_, expired.path, model_dir_ + "/" + leftover_name(trash));
      retired.push_back(expired.step);
      sync_directory(handle_, model_dir_);
      remove_trees(handle_, {model_dir_ + "/" + leftover_name(trash)});
    }
    real_->retire(listing, {.leftovers = removal.leftovers}, retired);
  }
};

TEST(Races, AFindComesWithAScriptThatRepeatsIt) {
  const Bug bug{.plant_in_manager = wrap_store<RemovesByName>};
  std::optional<Scenario> found;
  const auto visit = [&](const Scenario& scenario, const Outcome& outcome) {
    if (outcome.violation) found = scenario;
    return true;
  };
  const Scenario race = checkpoint_races().front();
  EXPECT_TRUE(explore_detours(checkpoint_suite(), race, {.bug = &bug}, 0, visit));
  EXPECT_FALSE(explore_detours(checkpoint_suite(), race, {.bug = &bug}, 1, visit));
  ASSERT_TRUE(found);
  EXPECT_TRUE(execute(checkpoint_suite(), *found, {.bug = &bug}).violation);
  EXPECT_FALSE(execute(checkpoint_suite(), *found).violation);
}

}  // namespace
}  // namespace derail::props
