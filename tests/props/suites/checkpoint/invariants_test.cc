// The invariants that no bug of the zoo declares can fail too.

#include <gtest/gtest.h>

#include "model/checkpoint/manager_state.h"
#include "props/harness/execute.h"
#include "props/suites/checkpoint/suite.h"
#include "props/zoo/checkpoint/wrappers.h"

namespace derail::props {
namespace {

using Action = ManagerParts::Action;

void expect_caught(std::string_view invariant, std::function<void(ManagerParts&)> plant,
                   std::string_view workload, std::vector<sim::Fault> faults = {}) {
  const Bug bug{.plant_in_manager = std::move(plant)};
  Scenario scenario{.suite = "checkpoint",
                    .workload = parse_json(workload, "workload"),
                    .faults = std::move(faults)};
  for (std::uint64_t seed = 0; seed < 100; ++seed) {
    scenario.schedule = {Schedule::Kind::random, seed};
    const Outcome outcome = execute(checkpoint_suite(), scenario, {.bug = &bug});
    if (!outcome.violation || outcome.violation->invariant != invariant) continue;
    EXPECT_FALSE(execute(checkpoint_suite(), scenario).violation);
    return;
  }
  ADD_FAILURE() << invariant << " never failed";
}

TEST(CheckpointInvariants, ALiveTearThatIsIgnored) {
  expect_caught(
      "unsure-pass-deletes-nothing",
      [](ManagerParts& parts) { parts.eval_log_is_unsettled = [](auto&&...) { return false; }; },
      R"({"keep_checkpoint_max": 1, "exporter_type": "best", "ops": ["save 10", "pin 10", "save 20",
          "evaluator eval 10 auc=1 torn", "wait", "unpin 10"]})");
}

struct SkipsEvalSync : WrappedFileSystem {
  using WrappedFileSystem::WrappedFileSystem;
  void sync(const std::string& path) override {
    if (!path.ends_with(kEvalFileName)) real_.sync(path);
  }
};

TEST(CheckpointInvariants, ADeletionForAnEvalLineThatIsNotDurable) {
  expect_caught("prune-relies-on-durable", wrap_file_system<SkipsEvalSync>,
                R"({"keep_checkpoint_max": 1, "exporter_type": "best", "ops": ["save 10",
                    "eval 10 auc=0.5", "save 20", "evaluator eval 20 auc=1", "wait"]})");
}

struct PrunesInSave : WrappedStore {
  using WrappedStore::WrappedStore;
  void commit(const Manifest& manifest, const BeforeReplacing& before_replacing) override {
    real_->commit(manifest, before_replacing);
    const Listing listing = list();
    if (listing.candidates.size() < 2) return;
    std::vector<Step> retired;
    retire(listing, {.expired = {inspect(handle_, listing.candidates.front()).entry->info}},
           retired);
  }
};

TEST(CheckpointInvariants, ASaveThatDeletes) {
  expect_caught("trainer-does-no-prune-io", wrap_store<PrunesInSave>,
                R"({"keep_checkpoint_max": 1, "ops": ["save 10", "save 20"]})");
}

TEST(CheckpointInvariants, PassesThatPileUp) {
  expect_caught(
      "passes-coalesce",
      [](ManagerParts& parts) {
        parts.run_pass = [real = parts.run_pass, extra = std::make_shared<int>(3)](
                             ManagerState& manager, const PassContext& context) {
          if ((*extra)-- > 0) manager.request_pass();
          return real(manager, context);
        };
      },
      R"({"ops": ["prune", "wait"]})");
}

TEST(CheckpointInvariants, BitRotThatGoesUnnoticed) {
  expect_caught("restore-is-exact",
                [](ManagerParts& parts) { parts.block_is_intact = [](auto&&...) { return true; }; },
                R"({"ops": ["save 10", "restore"]})",
                {{.effect = sim::Effect::bit_rot, .path = "rank-0"}});
}

TEST(CheckpointInvariants, AnOlderCheckpointGivenAsTheLatest) {
  expect_caught(
      "lookups-are-right",
      [](ManagerParts& parts) {
        parts.offered = [real = parts.offered](const Survey& survey) {
          std::vector<CheckpointInfo> checkpoints = real(survey);
          std::ranges::reverse(checkpoints);
          return checkpoints;
        };
      },
      R"({"ops": ["save 10", "save 20", "latest"]})");
}

void fail_saves_on(int failing_rank, ManagerParts& parts) {
  parts.run_save = [=](ManagerState& manager, const Action& save) {
    save();
    if (manager.rank == failing_rank) throw Error("planted");
  };
}

TEST(CheckpointInvariants, ASaveThatFailsOnOneRank) {
  expect_caught(
      "ranks-share-outcome", [](ManagerParts& parts) { fail_saves_on(1, parts); },
      R"({"ranks": 2, "ops": ["save 10"]})");
}

TEST(CheckpointInvariants, ASaveThatFailsForNothing) {
  expect_caught(
      "fails-only-for-cause", [](ManagerParts& parts) { fail_saves_on(0, parts); },
      R"({"ops": ["save 10"]})");
}

struct NeverErases : WrappedStore {
  using WrappedStore::WrappedStore;
  void erase() override {}
};

TEST(CheckpointInvariants, DebrisThatStays) {
  expect_caught("leftovers-are-removed", wrap_store<NeverErases>,
                R"({"keep_checkpoint_max": 1, "ops": ["save 10", "save 20"]})");
}

}  // namespace
}  // namespace derail::props
