// Damaged checkpoints, on real files.

#include <gmock/gmock.h>
#include <unistd.h>

#include <filesystem>

#include "model/backends/local.h"
#include "model/backends/posix.h"
#include "model/checkpoint/format/manifest.h"
#include "model/checkpoint/format/manifest_scan.h"
#include "model/checkpoint/format/names.h"
#include "tests/model/checkpoint/cluster.h"
#include "tests/support/fuzz.h"
#include "tests/support/scratch.h"

namespace derail::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

class KeptLog final : public Log {
 public:
  void write(Severity /*severity*/, std::string_view message) noexcept override { text += message; }
  std::string text;
};

/// Steps 10 and 20, of which the tests damage 20.
class BadCheckpoint : public ::testing::Test {
 protected:
  void SetUp() override {
    CheckpointManager manager(env_, options_);
    manager.save(10, files_of(env_, 10));
    const CheckpointInfo saved = manager.save(20, files_of(env_, 20));
    shard_ = "model.ckpt-20/" + folder_name(id_of(saved)) + "/rank-0";
    manifest_ = "model.ckpt-20/" + manifest_name(id_of(saved));
    original_ = file_bytes(scratch_ / manifest_);
  }

  /// With a checksum that fits, so that only the edit is wrong.
  void edit_manifest(const std::string& from, const std::string& to) {
    std::string text = original_.substr(0, original_.rfind("\"checksum\""));
    text.replace(text.rfind(from), from.size(), to);
    scratch_.write(manifest_, seal(text));
  }

  std::string restore(const RestoreOptions& what = {}) {
    CheckpointManager manager(env_, options_);
    return Job{manager, env_}.restore(what);
  }

  void expect_passed_over(const std::string& file, const std::string& cause) {
    const auto names_both = AllOf(HasSubstr(scratch_ / file), HasSubstr(cause));
    EXPECT_THAT(error_of<CheckpointDamaged>([&] { restore({.step = 20}); }), names_both);
    log_.text.clear();
    EXPECT_EQ(restore(), "10a");
    EXPECT_THAT(log_.text, names_both);
  }

  void expect_nothing_pruned() {
    EXPECT_THAT(
        prune_directory(env_, scratch_.path(), {.keep_checkpoint_max = 1}, PruneMode::remove)
            .removed,
        ElementsAre());
  }

  Scratch scratch_;
  KeptLog log_;
  Env env_{no_peers(), thread_tasks(), log_, open_posix_storage};
  ManagerOptions options_{.model_dir = scratch_.path(), .block_bytes = 8};
  std::string shard_;
  std::string manifest_;
  std::string original_;
};

TEST_F(BadCheckpoint, ATruncatedOrMissingShard) {
  fs::resize_file(scratch_ / shard_, 3);
  expect_passed_over(shard_, "it has 3 bytes, but 22 were saved");
  expect_nothing_pruned();
  fs::remove(scratch_ / shard_);
  expect_passed_over(shard_, "the file is missing");
  expect_nothing_pruned();
}

TEST_F(BadCheckpoint, AFlippedBitSpoilsOnlyItsBlock) {
  std::string bytes = file_bytes(scratch_ / shard_);
  bytes[9] ^= 1;
  scratch_.write(shard_, bytes);
  expect_passed_over(shard_, "bytes 8 to 15 do not match their checksum");

  const auto reader = open_checkpoint(env_, scratch_ / "model.ckpt-20");
  EXPECT_THAT(verify_checkpoint(*reader), ElementsAre(HasSubstr(shard_)));
  std::string block(8, '?');
  reader->read("rank-0", 0, block);
  EXPECT_EQ(block, "a is ste");
  EXPECT_THROW(reader->read("rank-0", 8, block), CheckpointDamaged);
  EXPECT_EQ(block, std::string(8, '\0'));
}

TEST_F(BadCheckpoint, AManifestWithAbsurdSizes) {
  edit_manifest("\"size_bytes\": 22", "\"size_bytes\": 70000000000000000");
  expect_passed_over(manifest_, "is said to have 70000000000000000 bytes");
  edit_manifest("\"size_bytes\": 22", "\"size_bytes\": -1");
  expect_passed_over(manifest_, "size_bytes");
  edit_manifest("\"block_bytes\": 8", "\"block_bytes\": 0");
  expect_passed_over(manifest_, "block_bytes");
  fs::resize_file(scratch_ / manifest_, std::uint64_t{1} << 36);
  expect_passed_over(manifest_, "the limit for this kind of file");
  expect_nothing_pruned();
}

TEST_F(BadCheckpoint, AManifestWithAPathThatLeaves) {
  for (const std::string path : {"../../model.ckpt-10/manifest.json", "/etc/hostname", ".."}) {
    edit_manifest("rank-0", path);
    expect_passed_over(manifest_, "not a plain name inside the checkpoint's directory");
  }
  edit_manifest("\"save-", "\"../save-");
  expect_passed_over(manifest_, "folder");
  expect_nothing_pruned();
}

TEST_F(BadCheckpoint, AManifestOfAnotherStep) {
  fs::rename(scratch_ / "model.ckpt-20", scratch_ / "model.ckpt-30");
  EXPECT_EQ(restore(), "10a");
  EXPECT_THAT(log_.text, HasSubstr("it is the manifest of step 20"));
  EXPECT_EQ(restore({.path = scratch_ / "model.ckpt-30"}), "20a");
}

TEST_F(BadCheckpoint, ANewerFormatIsAnErrorAndNoReasonToFallBack) {
  edit_manifest("\"version\": 1", "\"version\": 2");
  EXPECT_THAT(error_of<UsageError>([&] { restore(); }),
              AllOf(HasSubstr(manifest_), HasSubstr("format version 2 is newer")));
  expect_nothing_pruned();
}

TEST_F(BadCheckpoint, OnlyDamagedCheckpointsAreAnErrorAndNoFreshStart) {
  fs::remove_all(scratch_ / "model.ckpt-10");
  scratch_.write(manifest_, "");
  EXPECT_THAT(error_of<CheckpointDamaged>([&] { restore(); }),
              AllOf(HasSubstr("no checkpoint in it can be restored"), HasSubstr(manifest_)));
}

TEST_F(BadCheckpoint, SavingItsStepAgainSetsItAside) {
  fs::remove(scratch_ / manifest_);
  CheckpointManager(env_, options_).save(20, files_of(env_, 20, 'b'));
  EXPECT_EQ(restore(), "20b");
  EXPECT_THAT(log_.text, HasSubstr("set-aside-"));
  int copies = 0;
  for (const auto& entry : fs::recursive_directory_iterator(scratch_.path())) {
    copies += entry.is_regular_file() && file_bytes(entry.path()).starts_with("a is step 20");
  }
  EXPECT_EQ(copies, 1);
}

TEST_F(BadCheckpoint, ASymlinkIsNeitherSavedThroughNorFollowedByAPass) {
  const Scratch elsewhere;
  const std::string precious = elsewhere.write("precious", "x");
  fs::create_directory_symlink(elsewhere.path(), scratch_ / "model.ckpt-30");
  fs::create_directory_symlink(elsewhere.path(), scratch_ / "model.ckpt-10/link");
  options_.retention.keep_checkpoint_max = 1;
  EXPECT_THAT(error_of<UsageError>([&] { CheckpointManager(env_, options_).save(30, {}); }),
              HasSubstr("it is a symlink"));
  EXPECT_FALSE(fs::exists(scratch_ / "model.ckpt-10"));
  EXPECT_EQ(file_bytes(precious), "x");
}

TEST_F(BadCheckpoint, OfACheckpointMadeOfSymlinksOnlyTheLinksGo) {
  const Scratch elsewhere;
  fs::rename(scratch_ / "model.ckpt-10", elsewhere / "real");
  fs::create_directory(scratch_ / "model.ckpt-10");
  for (const auto& entry : fs::directory_iterator(elsewhere / "real")) {
    fs::create_symlink(entry.path(),
                       fs::path(scratch_ / "model.ckpt-10") / entry.path().filename());
  }
  const PruneReport report =
      prune_directory(env_, scratch_.path(), {.keep_checkpoint_max = 1}, PruneMode::remove);
  EXPECT_EQ(report.error, "");
  EXPECT_FALSE(fs::exists(scratch_ / "model.ckpt-10"));
  EXPECT_EQ(restore({.path = elsewhere / "real"}), "10a");
}

TEST_F(BadCheckpoint, AManifestUnderAnotherSavesName) {
  const std::string renamed = "model.ckpt-20/" + manifest_name({1, 20, 1});
  fs::rename(scratch_ / manifest_, scratch_ / renamed);
  expect_passed_over(renamed, "it was renamed from");
  expect_nothing_pruned();
}

TEST_F(BadCheckpoint, AManifestThatCannotBeOpenedIsNotPassedOverInSilence) {
  fs::remove(scratch_ / manifest_);
  fs::create_symlink("nowhere", scratch_ / manifest_);
  EXPECT_EQ(restore(), "10a");
  EXPECT_THAT(log_.text, HasSubstr(scratch_ / "model.ckpt-20"));
}

TEST_F(BadCheckpoint, ItsStepStillCountsAsTheHighestSoFar) {
  scratch_.write(manifest_, original_.substr(0, 10));
  CheckpointManager manager(env_, options_);
  EXPECT_EQ(manager.save(15, files_of(env_, 15)).highest_step, 20);
}

TEST_F(BadCheckpoint, AGenerationThatWeMayNotWriteIsReplaced) {
  fs::permissions(scratch_.path(), fs::perms::all);
  for (const auto& entry : fs::recursive_directory_iterator(scratch_.path())) {
    fs::permissions(entry, fs::perms::all);
  }
  fs::permissions(scratch_ / kGenerationName, fs::perms::none);
  const bool is_root = ::geteuid() == 0;
  ASSERT_TRUE(!is_root || ::seteuid(65534) == 0);
  const PruneReport report =
      prune_directory(env_, options_.model_dir, {.keep_checkpoint_max = 1}, PruneMode::remove);
  ASSERT_TRUE(!is_root || ::seteuid(0) == 0);
  EXPECT_EQ(report.removed, Steps{10}) << report.error;
  EXPECT_THAT(report.warnings, ElementsAre());
  EXPECT_EQ(file_bytes(scratch_ / kGenerationName).size(), 16);
  EXPECT_EQ(std::distance(fs::directory_iterator(scratch_.path()), {}), 2);
}

TEST_F(BadCheckpoint, AnEvalFilePastTheLimitStopsOnlyThePass) {
  fs::resize_file(scratch_.write(kEvalFileName, ""), kMaxEvalFileBytes + 1);
  options_.retention = {.keep_checkpoint_max = 1, .exporter_type = ExporterType::best};
  CheckpointManager manager(env_, options_);
  manager.save(30, {});
  EXPECT_THAT(manager.close()->error, HasSubstr("the limit for this kind of file"));
  EXPECT_TRUE(fs::exists(scratch_ / "model.ckpt-10"));
}

TEST_F(BadCheckpoint, EveryFlippedBitOfAManifestIsFound) {
  for (std::size_t bit = 0; bit < 8 * original_.size(); ++bit) {
    std::string text = original_;
    text[bit / 8] = static_cast<char>(text[bit / 8] ^ 1 << bit % 8);
    EXPECT_THROW(decode_manifest(text, "manifest"), CheckpointDamaged) << text;
  }
}

TEST_F(BadCheckpoint, AFuzzedManifestIsReadOrRefused) {
  for (const std::string& text :
       mutations(original_.substr(0, original_.rfind("\"checksum\"")), 2000)) {
    decode_head(text);
    EXPECT_THAT(error_of([&] { decode_manifest(seal(text), "manifest"); }),
                ::testing::AnyOf("(no error)", ::testing::StartsWith("manifest")));
  }
}

TEST_F(BadCheckpoint, TheShortCutAgreesWithTheJsonReader) {
  ASSERT_TRUE(scan_manifest(original_));
  const std::string members = original_.substr(0, original_.rfind("\"checksum\""));
  std::vector<std::string> texts = mutations(members, 2000);
  texts.push_back(members);
  for (const std::string& text : texts) {
    // A leading space turns the short cut away.
    if (const auto scanned = scan_manifest(seal(text))) {
      EXPECT_EQ(encode_manifest(*scanned), encode_manifest(decode_manifest(seal(" " + text), "")));
    }
  }
}

TEST(CopiedCheckpoint, AFenceFromTheBucketHidesNothingAndIsNoDamage) {
  Cluster cluster(sim::Profile::posix);
  cluster.prepare({10});
  for (const Step step : {10, 20}) {
    cluster.plant(checkpoint_name(step) + "/" + manifest_name({9, step, 1}), "fenced\n");
  }
  EXPECT_EQ(cluster.survey().entries.size(), 1);
  EXPECT_EQ(cluster.restored(), "10a");
  cluster.keep(1);
  cluster.run([](const Job& job) { job.save_each({20, 30}); });
  EXPECT_THAT(cluster.debris(), ElementsAre());
}

// As `aws s3 sync` copies it, in either direction.
TEST(CopiedCheckpoint, OpensAndIsPrunedOnTheOtherKindOfStorage) {
  using sim::Profile;
  for (const auto& [from, to] :
       {std::pair(Profile::posix, Profile::object), std::pair(Profile::object, Profile::posix)}) {
    Cluster source(from);
    source.prepare({10, 20});
    Cluster target(to);
    for (const std::string& path : source.paths()) {
      target.world.disk().plant_file(path, source.bytes(path));
    }
    EXPECT_EQ(target.restored(), "20a");
    target.keep(2);
    target.run([](const Job& job) { job.save(10, 'b'); });
    EXPECT_EQ(target.restored(), "10b");
    target.run([](const Job& job) { job.save_each({5, 6}); });
    EXPECT_EQ(target.steps(), (Steps{5, 6}));
    EXPECT_THAT(target.debris(), ElementsAre());
  }
}

}  // namespace
}  // namespace derail::testing
