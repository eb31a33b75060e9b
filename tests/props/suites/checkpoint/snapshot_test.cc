// Listings that tear more often in a row than a search can make them.

#include "model/checkpoint/store/snapshot.h"

#include <gtest/gtest.h>

#include "model/checkpoint/manager.h"
#include "props/zoo/checkpoint/wrappers.h"
#include "sim/world.h"

namespace derail::props {
namespace {

/// Its first listing misses everything, and then every other one misses the latest save.
struct TornStore : WrappedStore {
  using WrappedStore::WrappedStore;
  Listing list() override {
    Listing listing = real_->list();
    if (++listings == 1) listing.candidates.clear();
    if (listings > 1 && listings < 40 && listings % 2 == 1) listing.candidates.pop_back();
    return listing;
  }
  int listings = 0;
};

TEST(Snapshot, AReaderThatHasTriedManyTimesTrustsNoSingleListing) {
  sim::World world(/*seed=*/1, sim::Profile::posix);
  world.start_ranks(1, [](const Env& env) {
    CheckpointManager manager(env, {.model_dir = "run"});
    for (const Step step : {10, 20}) {
      manager.save(step, [](CheckpointWriter& writer) { writer.write_file("weights", "w"); });
    }
    RetryingStorage handle(env);
    TornStore store(open_store(handle, "run"), handle);
    EXPECT_EQ(survey_snapshot(handle, store, Need::latest).complete().back().step, 20);
  });
  EXPECT_EQ(world.run().problems(), "");
}

}  // namespace
}  // namespace derail::props
