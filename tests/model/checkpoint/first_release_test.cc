// What the first release left in a model directory, also where it was cut short.

#include <gmock/gmock.h>

#include "model/checkpoint/format/names.h"
#include "model/env/files.h"
#include "tests/model/checkpoint/cluster.h"

namespace derail::testing {
namespace {

using sim::Effect;
using sim::Profile;
using ::testing::AnyOf;
using ::testing::IsEmpty;

/// Copies one save out of a new directory, with the manifest under its old name in `manifest_in`,
/// if anywhere, and the folder in `folder_in`. "%" stands for its staging directory.
SaveId plant(Cluster& cluster, const Steps& saves, std::string manifest_in, std::string folder_in,
             char version = 'a') {
  Cluster source(Profile::posix);
  source.prepare({saves.begin(), saves.end() - 1});
  source.aside([&](const Job& job) { job.save(saves.back(), version); });
  const CheckpointInfo info = source.survey().complete().back();
  const SaveId save = id_of(info);
  for (std::string* place : {&manifest_in, &folder_in}) {
    if (*place == "%") *place = leftover_name({LeftoverKind::saving, save});
  }
  for (const std::string& path : source.paths(info.path)) {
    const std::string name = path.substr(info.path.size() + 1);
    if (name.starts_with("save-")) {
      cluster.plant(join_path(folder_in, name), source.bytes(path));
    } else if (!manifest_in.empty()) {
      cluster.plant(join_path(manifest_in, "manifest.json"), source.bytes(path));
    }
  }
  return save;
}

/// Step 10 as it is, step 20 saved again, step 30 in the middle of that, and step 5 in a bin.
void plant_all_kinds(Cluster& cluster) {
  const std::string binned = ".derail-pruning-123-00000000000000aa/model.ckpt-5";
  plant(cluster, {5}, binned, binned);
  plant(cluster, {1, 10}, "model.ckpt-10", "model.ckpt-10");
  plant(cluster, {1, 2, 20}, "", "model.ckpt-20");
  const SaveId again = plant(cluster, {1, 2, 3, 20}, "model.ckpt-20", "model.ckpt-20", 'b');
  cluster.world.disk().plant_directory(cluster.path(leftover_name({LeftoverKind::saving, again})));
  plant(cluster, {1, 2, 3, 4, 30}, "model.ckpt-30", "model.ckpt-30");
  plant(cluster, {1, 2, 3, 4, 6, 30}, "%", "model.ckpt-30", 'b');
}

TEST(FirstRelease, EachCheckpointOpensAndOnlyDebrisGoes) {
  Cluster cluster(Profile::posix);
  plant_all_kinds(cluster);
  cluster.run([](const Job& job) {
    job.save(40);
    job.manager.wait_for_prune();
    EXPECT_EQ(job.restore({.step = 10}), "10a");
    EXPECT_EQ(job.restore({.step = 20}), "20b");
    EXPECT_EQ(job.restore({.step = 30}), "30a");
  });
  EXPECT_EQ(cluster.steps(), (Steps{10, 20, 30, 40}));
  EXPECT_THAT(cluster.debris(), IsEmpty());
}

TEST(FirstRelease, APassFromOutsideTakesAllOfAStepThatWasSavedAgain) {
  Cluster cluster(Profile::posix);
  plant_all_kinds(cluster);
  cluster.aside([](const Job& job) {
    prune_directory(job.env, "runs/a", {.keep_checkpoint_max = 1}, PruneMode::remove);
  });
  EXPECT_EQ(cluster.restored(), "30a");
  EXPECT_FALSE(cluster.world.disk().inspect()->stat(cluster.path("model.ckpt-20")));
}

TEST(FirstRelease, IsSavedOverAndPrunedWhateverStrikes) {
  const auto trial = [](Cluster& cluster) {
    plant_all_kinds(cluster);
    cluster.keep(2);
    cluster.try_run(1, [](const Job& job) { job.save(30, 'c'); });
    cluster.world.faults().stop();
    EXPECT_THAT(cluster.restored(), AnyOf("30a", "30c"));
    cluster.run([](const Job& job) {
      EXPECT_EQ(job.restore({.step = 20}), "20b");
      job.save_each({40, 50});
    });
    EXPECT_EQ(cluster.steps(), (Steps{40, 50}));
    EXPECT_THAT(cluster.debris(), IsEmpty());
  };
  EXPECT_GT(sweep(Profile::posix, Effect::power_loss, "rank 0", trial), 100);
  EXPECT_GT(sweep(Profile::nfs, Effect::error, "rank 0", trial), 100);
}

TEST(FirstRelease, ItsSaveOverACopyFromABucketCounts) {
  Cluster cluster(Profile::posix);
  cluster.prepare({10});
  plant(cluster, {1, 10}, "model.ckpt-10", "model.ckpt-10", 'b');
  EXPECT_EQ(cluster.restored(), "10b");
  cluster.keep(1);
  cluster.run([](const Job& job) { job.save(20); });
  EXPECT_THAT(cluster.debris(), IsEmpty());
}

TEST(FirstRelease, ItsManifestsAndFencesInABucketArePruned) {
  Cluster cluster(Profile::object);
  plant(cluster, {10}, "model.ckpt-10", "model.ckpt-10");
  const SaveId fenced = plant(cluster, {1, 20}, "", "model.ckpt-20");
  const std::string fence = join_path("model.ckpt-20", manifest_name(fenced));
  cluster.plant(fence, "fenced\n");
  EXPECT_EQ(cluster.restored(), "10a");
  cluster.keep(1);
  cluster.run([](const Job& job) { job.save(30); });
  EXPECT_EQ(cluster.steps(), (Steps{30}));
  EXPECT_THAT(cluster.debris(), ::testing::ElementsAre(cluster.path(fence)));
}

TEST(FirstRelease, ADamagedManifestInABucketKeepsItsFiles) {
  for (const std::size_t bytes_left : {10, 400}) {
    Cluster cluster(Profile::object);
    const SaveId save = plant(cluster, {10}, "model.ckpt-10", "model.ckpt-10");
    const std::string manifest = "model.ckpt-10/manifest.json";
    cluster.plant(manifest, cluster.bytes(cluster.path(manifest)).substr(0, bytes_left));
    cluster.keep(1);
    cluster.run([](const Job& job) { job.save_each({20, 30}); });
    EXPECT_THAT(cluster.paths(), ::testing::Contains(cluster.path("model.ckpt-10/" +
                                                                  folder_name(save) + "/rank-0")));
  }
}

TEST(FirstRelease, AnotherToolsFileOfItsManifestsNameKeepsNoExpiredCheckpoint) {
  Cluster cluster(Profile::posix);
  cluster.prepare({10, 20});
  cluster.plant("model.ckpt-10/manifest.json", R"({"uploaded": true})");
  cluster.keep(1);
  cluster.prune();
  EXPECT_EQ(cluster.steps(), Steps{20});
  EXPECT_THAT(cluster.debris(),
              ::testing::ElementsAre(cluster.path("model.ckpt-10/manifest.json")));
}

}  // namespace
}  // namespace derail::testing
