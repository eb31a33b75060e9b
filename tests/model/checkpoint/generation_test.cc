// The file by which a reader learns that a pass has been at work while it looked.

#include <gmock/gmock.h>

#include "model/checkpoint/format/names.h"
#include "tests/model/checkpoint/cluster.h"

namespace derail::testing {
namespace {

using sim::Profile;
using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

const std::string kName(kGenerationName);

TEST_ON_EVERY_STORAGE(Generation);

TEST_P(Generation, ChangesWithEachPassThatRetiresASaveAndWithNoOther) {
  Cluster cluster(GetParam());
  cluster.prepare({10, 20, 30});
  const auto after_keeping = [&](int count) {
    cluster.keep(count);
    cluster.prune();
    return cluster.bytes(cluster.path(kName));
  };
  const std::string first = after_keeping(2);
  EXPECT_EQ(after_keeping(2), first);
  const std::string second = after_keeping(1);
  EXPECT_NE(second, first);
  cluster.prepare({30});
  EXPECT_NE(after_keeping(1), second);
}

TEST_P(Generation, MayHaveAnySizeAfterACopyFromOtherStorage) {
  Cluster cluster(GetParam());
  cluster.prepare({10, 20});
  cluster.plant(kName, std::string(5000, '.'));
  EXPECT_EQ(cluster.restored(), "20a");
  cluster.keep(1);
  EXPECT_EQ(cluster.prune().removed, Steps{10});
}

TEST(GenerationFile, APassOnAFullDiskPrunesAndSaysSo) {
  Cluster cluster(Profile::posix,
                  {{.effect = sim::Effect::enospc, .task = "pruner", .path = kName, .times = 100}});
  cluster.prepare({10, 20});
  cluster.keep(1);
  cluster.prune();
  EXPECT_EQ(cluster.steps(), Steps{20});
  EXPECT_THAT(cluster.log(), HasSubstr(kName + ": it cannot be written"));
}

// A pass may run as another user, whose file the job could not append to.
TEST(GenerationFile, IsMadeByTheJobsFirstSave) {
  Cluster cluster(Profile::posix);
  cluster.prepare({10});
  EXPECT_THAT(cluster.paths(), Contains(cluster.path(kName)));
}

TEST(GenerationFile, IsNotWrittenThroughASymlink) {
  Cluster cluster(Profile::posix);
  cluster.world.disk().plant_file("notes", "mine");
  cluster.world.disk().plant_symlink(cluster.path(kName), "../../notes");
  cluster.prepare({10, 20});
  cluster.aside([](const Job& job) {
    const PruneReport report =
        prune_directory(job.env, "runs/a", {.keep_checkpoint_max = 1}, PruneMode::remove);
    EXPECT_EQ(report.removed, Steps{10});
    EXPECT_THAT(report.warnings, ElementsAre(HasSubstr("it cannot be written")));
  });
  EXPECT_EQ(cluster.bytes("notes"), "mine");
}

}  // namespace
}  // namespace derail::testing
