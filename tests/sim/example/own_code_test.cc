// A worked example of checking code of your own: a small checkpointer, and two ways to get it
// wrong.

#include <gtest/gtest.h>

#include <string>

#include "model/env/files.h"
#include "sim/check.h"

namespace {

using derail::Env;
using derail::sim::Simulation;

struct Care {
  bool wait_for_all_ranks = true;
  bool sync_directory = true;
};

std::string shard_path(int step, int rank) {
  return "/shard-" + std::to_string(step) + "-" + std::to_string(rank);
}

// The code under test. Each rank writes a shard; then rank 0 points "latest" at the step.
void save(const Env& env, int step, Care care) {
  const auto storage = env.open_storage();
  derail::FileSystem& files = *storage->file_system();
  derail::write_file(files, shard_path(step, env.peers.rank()), "weights");
  files.sync("/");
  if (care.wait_for_all_ranks) env.peers.exchange("shards written", "");
  if (env.peers.rank() == 0) {
    derail::write_file(files, "/latest.tmp", std::to_string(step));
    files.rename("/latest.tmp", "/latest");
    if (care.sync_directory) files.sync("/");
  }
  env.peers.exchange("committed", "");
}

int latest_step(derail::Storage& storage) {
  return storage.stat("/latest") ? std::stoi(derail::read_file(storage, "/latest", 100)) : 0;
}

derail::sim::CheckResult check_saving(Care care) {
  return derail::sim::check({.runs = 300}, [&](Simulation& sim) {
    sim.always("latest-is-whole", [&] {
      const int step = latest_step(sim.storage());
      return step == 0 ||
             (sim.storage().stat(shard_path(step, 0)) && sim.storage().stat(shard_path(step, 1)));
    });

    int acknowledged = 0;
    sim.run_ranks(2, [&](const Env& env) {
      for (const int step : {10, 20}) {
        save(env, step, care);
        sim.note("save(" + std::to_string(step) + ") returns");
        acknowledged = step;
      }
    });

    sim.lose_power();
    const int found = latest_step(sim.storage());
    sim.require("acknowledged-save-survives", found >= acknowledged,
                "latest is step " + std::to_string(found));
  });
}

TEST(OwnCode, CarefulSavePasses) {
  const auto result = check_saving({});
  EXPECT_TRUE(result.passed()) << result.story;
  EXPECT_EQ(result.runs, 300);
}

TEST(OwnCode, CommittingBeforeAllRanksHaveWrittenIsFound) {
  EXPECT_EQ(check_saving({.wait_for_all_ranks = false}).invariant, "latest-is-whole");
}

TEST(OwnCode, MissingDirectorySyncIsFound) {
  const auto result = check_saving({.sync_directory = false});
  EXPECT_EQ(result.invariant, "acknowledged-save-survives");
  EXPECT_NE(result.story.find("power loss"), std::string::npos) << result.story;
}

}  // namespace
