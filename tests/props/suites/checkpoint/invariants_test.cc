// The invariants that no bug of the zoo declares can fail too.

#include <gtest/gtest.h>

#include "model/checkpoint/manager_state.h"
#include "model/checkpoint/prune/pass.h"
#include "model/checkpoint/store/eval_file.h"
#include "props/harness/execute.h"
#include "props/suites/checkpoint/suite.h"
#include "props/zoo/checkpoint/wrappers.h"

namespace derail::props {
namespace {

using Action = ManagerParts::Action;

void expect_caught(std::string_view invariant, std::function<void(ManagerParts&)> plant,
                   std::string_view workload, std::vector<sim::Fault> faults = {},
                   sim::Profile storage = sim::Profile::posix) {
  const Bug bug{.plant_in_manager = std::move(plant)};
  Scenario scenario{.suite = "checkpoint",
                    .workload = parse_json(workload, "workload"),
                    .storage = storage,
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

TEST(CheckpointInvariants, VoidResultsThatAPowerLossBringsBack) {
  expect_caught("eval-results-survive", wrap_file_system<SkipsEvalSync>,
                R"({"ops": ["save 10", "eval 10 auc=0.9", "evaluator eval 20 auc=0.5", "wait",
                    "save 10"]})");
}

TEST(CheckpointInvariants, AnEvalFileThatIsOlderThanTheListing) {
  expect_caught(
      "best-is-kept",
      [](ManagerParts& parts) {
        const auto early = std::make_shared<EvalLog>();
        parts.run_pass = [real = parts.run_pass, early](ManagerState& manager,
                                                        const PassContext& context) {
          *early = read_eval_log(context.handle.storage(), context.model_dir);
          manager.env.tasks.sleep(std::chrono::milliseconds(1500));
          return real(manager, context);
        };
        parts.ranking = [real = parts.ranking, early](auto all, auto& policy, auto& /*log*/) {
          return real(all, policy, *early);
        };
      },
      R"({"keep_checkpoint_max": 1, "exporter_type": "best", "ops": ["save 10", "eval 10 auc=0.5",
          "save 20", "wait", "eval 20 auc=0.9", "save 30"]})");
}

struct LeavesEvalFileNameless : WrappedFileSystem {
  using WrappedFileSystem::WrappedFileSystem;
  std::unique_ptr<Writer> append(const std::string& path) override {
    has_appended |= path.ends_with(kEvalFileName);
    return real_.append(path);
  }
  void sync(const std::string& path) override {
    if (!has_appended) real_.sync(path);
  }
  bool has_appended = false;
};

TEST(CheckpointInvariants, AResultInAFileWhoseNameIsNotDurable) {
  expect_caught("eval-results-survive", wrap_file_system<LeavesEvalFileNameless>,
                R"({"ops": ["save 10", "eval 10 auc=0.5"]})");
}

struct SkipsSyncBetweenRenames : WrappedFileSystem {
  using WrappedFileSystem::WrappedFileSystem;
  void rename(const std::string& from, const std::string& to) override {
    real_.rename(from, to);
    has_moved_folder = to.find("/save-") != std::string::npos;
  }
  void sync(const std::string& path) override {
    if (!has_moved_folder) real_.sync(path);
  }
  bool has_moved_folder = false;
};

TEST(CheckpointInvariants, AManifestThatCanOvertakeItsFolderThoughNoPowerIsLost) {
  expect_caught("no-partial-checkpoint", wrap_file_system<SkipsSyncBetweenRenames>,
                R"({"ops": ["save 10", "save 10"]})");
}

void change_reports(ManagerParts& parts, const std::vector<Step>& removed) {
  parts.run_pass = [real = parts.run_pass, removed](ManagerState& manager,
                                                    const PassContext& context) {
    PruneReport report = real(manager, context);
    if (!report.removed.empty()) report.removed = removed;
    return report;
  };
}

TEST(CheckpointInvariants, AReportThatNamesTooMuchOrTooLittle) {
  for (const std::vector<Step>& removed : {std::vector<Step>{10, 20}, std::vector<Step>{}}) {
    expect_caught(
        "prune-report-is-true", [&](ManagerParts& parts) { change_reports(parts, removed); },
        R"({"keep_checkpoint_max": 1, "ops": ["save 10", "save 20"]})");
  }
}

struct DeletesInsteadOfFencing : WrappedObjectStore {
  using WrappedObjectStore::WrappedObjectStore;
  std::unique_ptr<Writer> create(const std::string& key) override {
    if (key.find("/manifest-") == std::string::npos) return real_.create(key);
    throw StorageError(StorageCode::denied, "put", key);
  }
};

TEST(CheckpointInvariants, AManifestThatLandsAmongHalfOfItsFiles) {
  expect_caught(
      "no-partial-checkpoint",
      [](ManagerParts& parts) {
        parts.storage_handles = [](const StorageFactory& open) -> StorageFactory {
          return [open] { return std::make_unique<DeletesInsteadOfFencing>(open()); };
        };
      },
      R"({"keep_checkpoint_max": 1, "ops": ["save 10", "save 20"]})",
      {{.effect = sim::Effect::lands_later, .call = "put", .path = "manifest"}},
      sim::Profile::object);
}

struct PrunesInSave : WrappedStore {
  using WrappedStore::WrappedStore;
  void commit(const Manifest& manifest) override {
    real_->commit(manifest);
    Listing listing = list();
    if (listing.candidates.size() < 2) return;
    look_into_all(handle_, *this, listing);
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

/// Readers are offered for ever what the first of them found.
void remember_first_offer(ManagerParts& parts) {
  parts.offered = [real = parts.offered,
                   first = std::make_shared<std::vector<CheckpointInfo>>()](const Survey& survey) {
    if (first->empty()) *first = real(survey);
    return *first;
  };
}

TEST(CheckpointInvariants, AReplacedSaveGivenAsTheLatestOrTheBest) {
  for (const char* workload : {R"({"ops": ["save 10", "latest", "save 10", "latest"]})",
                               R"({"ops": ["save 10", "best", "save 10", "best"]})"}) {
    expect_caught("lookups-are-right", remember_first_offer, workload);
  }
}

TEST(CheckpointInvariants, OnNfsAnAnswerMayBeAsOldAsTheCacheAndNoOlder) {
  const Bug bug{.plant_in_manager = remember_first_offer};
  const auto is_caught = [&](std::int64_t cache_seconds) {
    const Scenario scenario{
        .suite = "checkpoint",
        .workload = {{"ops", {"save 10", "latest", "save 10", "wait", "wait", "latest"}}},
        .storage = sim::Profile::nfs,
        .script = {.answers = {{sim::Question::nfs_cache_seconds, cache_seconds}}}};
    return execute(checkpoint_suite(), scenario, {.bug = &bug}).violation.has_value();
  };
  EXPECT_TRUE(is_caught(1));
  EXPECT_FALSE(is_caught(3));
}

const sim::Fault kSlowReader{
    .effect = sim::Effect::delay, .task = "reader", .call = "list", .times = 2};

TEST(CheckpointInvariants, AWrongBestWhileTheDirectoryChanges) {
  expect_caught(
      "lookups-are-right",
      [](ManagerParts& parts) {
        parts.ranking = [real = parts.ranking](auto all, auto& policy, auto& log) {
          std::vector<Score> ranking = real(all, policy, log);
          std::ranges::reverse(ranking);
          return ranking;
        };
      },
      R"({"ops": ["save 10", "eval 10 auc=0.9", "save 20", "eval 20 auc=0.5", "reader best", "wait",
          "save 30"]})",
      {kSlowReader});
}

TEST(CheckpointInvariants, NoBestThoughOneCheckpointFollowedAnother) {
  expect_caught(
      "lookups-are-right",
      [](ManagerParts& parts) {
        parts.offered = [](const Survey&) { return std::vector<CheckpointInfo>(); };
      },
      R"({"keep_checkpoint_max": 1, "ops": ["save 10", "reader best", "wait", "save 20"]})",
      {kSlowReader});
}

struct ListsNoSecondSave : WrappedFileSystem {
  using WrappedFileSystem::WrappedFileSystem;
  std::vector<Entry> list(const std::string& directory) override {
    std::vector<Entry> entries = real_.list(directory);
    std::erase_if(entries, [](const Entry& entry) {
      return entry.name.starts_with("manifest-2-") || entry.name.starts_with("save-2-");
    });
    return entries;
  }
};

TEST(CheckpointInvariants, AReplacedSaveRestoredForItsStep) {
  const Bug bug{.plant_in_manager = wrap_file_system<ListsNoSecondSave>};
  const Scenario scenario{.suite = "checkpoint",
                          .workload = {{"ops", {"save 10", "save 10", "restore 10"}}}};
  const auto violation = execute(checkpoint_suite(), scenario, {.bug = &bug}).violation;
  ASSERT_TRUE(violation);
  EXPECT_TRUE(
      violation->explanation.starts_with("restore(10) gives step 10 with sequence number 1"))
      << violation->explanation;
}

TEST(CheckpointInvariants, ASaveThatMissesAnEarlierCommit) {
  expect_caught("saves-are-ordered", wrap_file_system<ListsNoSecondSave>,
                R"({"ops": ["save 10", "save 30", "other_job save 20"]})");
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

TEST(CheckpointInvariants, AnotherJobThatHasEndedIsNoReasonToFail) {
  expect_caught(
      "fails-only-for-cause",
      [](ManagerParts& parts) {
        parts.run_save = [saves = std::make_shared<int>()](ManagerState&, const Action& save) {
          if (++*saves == 2) throw Error("planted");
          save();
        };
      },
      R"({"ops": ["save 10", "other_job save 15", "wait", "wait", "save 20"]})");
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
