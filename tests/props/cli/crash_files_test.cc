// The files that `derail crash` writes for a later run: baselines and recordings.

#include <gmock/gmock.h>

#include "tests/props/cli/crash_command.h"

namespace derail::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

class CrashFiles : public CrashCommand {
 protected:
  static constexpr const char* kAllWhole =
      "for f in {}/s*; do test ! -e \"$f\" || grep -q done \"$f\" || exit 1; done";

  Finished with_baseline(const std::string& script) const {
    return crash_script({"--check", kAllWhole, "--baseline", baseline_}, script);
  }
  Finished recheck(const std::string& recording, Words flags) const {
    flags.insert(flags.begin(), {"crash", "--recording", recording, "--out", scratch_ / "kept"});
    return run_derail(flags);
  }

  std::string baseline_ = scratch_ / "known.json";
  std::string recording_ = scratch_ / "run.rec";
};

TEST_F(CrashFiles, ABaselineExcusesItsCausesAtItsPathsAndNoMore) {
  const std::string known = "echo done > t; mv t s-10";
  EXPECT_EQ(crash_script({"--check", kAllWhole, "--write-baseline", baseline_}, known).status, 0);

  const Finished same = with_baseline("echo done > t; mv t s-200");
  EXPECT_EQ(same.status, 0);
  EXPECT_THAT(same.out, HasSubstr("known file-not-synced s-200"));
  EXPECT_THAT(junit(), Not(HasSubstr("<failure")));
  EXPECT_EQ(with_baseline(known + "; echo done > t; mv t s-best").status, 1);
  EXPECT_EQ(with_baseline("echo done > s-10").status, 1);

  const Finished mended = with_baseline(kCareful);
  EXPECT_EQ(mended.status, 0);
  EXPECT_THAT(mended.out, HasSubstr("In the baseline, but not seen: file-not-synced s-#"));
}

TEST_F(CrashFiles, ABaselineTakesWildcardsAndNamesItsMistakes) {
  const auto with_entry = [&](const std::string& owner, const std::string& entry) {
    scratch_.write("known.json",
                   R"({"version": 1, "framework": ")" + owner + R"(", "known": [)" + entry + "]}");
    return with_baseline(kUnsynced);
  };
  EXPECT_EQ(with_entry("crash", R"({"name": "file-not-synced", "paths": ["*"]})").status, 0);
  EXPECT_THAT(with_entry("crash", R"({"name": "file-not-syncd", "paths": []})").err,
              AllOf(HasSubstr("known.json"), HasSubstr("file-not-synced")));
  EXPECT_THAT(with_entry("ddp", "").err, HasSubstr("it is for ddp, not crash"));
  EXPECT_FALSE(fs::exists(scratch_ / "d/s"));
}

TEST_F(CrashFiles, NoBaselineTurnsAHangIntoAPass) {
  const auto hang = [&](const std::string& flag) {
    return crash_script({"--check", kAllWhole, "--program-timeout", "100ms", flag, baseline_},
                        "exec sleep 900");
  };
  EXPECT_EQ(hang("--write-baseline").status, 1);
  EXPECT_FALSE(fs::exists(baseline_));
  scratch_.write("known.json", R"({"version": 1, "framework": "crash",
                                   "known": [{"name": "program-hangs", "paths": []}]})");
  EXPECT_EQ(hang("--baseline").status, 2);
}

TEST_F(CrashFiles, ARecordingGivesTheSameReportWithoutTheProgram) {
  const std::string script =
      "mkdir a; head -c 999 /dev/urandom > \"a/$(printf '\\377')\"; ln -s a l; sync a/* a .;"
      "echo done > t; ln t h; echo saved; mv t s; sync s .; truncate -s 9 h; rm -r a";
  Json first = json_of(
      crash_script({"--json", "--check", kWholeOrAbsent, "--write-recording", recording_}, script));
  fs::remove_all(scratch_ / "d");
  Json again = json_of(recheck(recording_, {"--json", "--check", kWholeOrAbsent}));
  ASSERT_EQ(first["complete"], true);
  ASSERT_EQ(first["violations"].size(), 1);
  first["seconds"] = again["seconds"] = 0;
  EXPECT_EQ(first, again);
  EXPECT_FALSE(fs::exists(scratch_ / "d"));
}

TEST_F(CrashFiles, AMistakeInTheCheckCostsNoSecondRun) {
  const Finished done = crash_script({"--check", "no-such-check {}"}, kUnsynced);
  EXPECT_EQ(done.status, 2);
  EXPECT_THAT(done.err, HasSubstr("--recording"));
  EXPECT_THAT(causes_of(recheck(scratch_ / "kept/recording", {"--json", "--check", kAllWhole})),
              ElementsAre("file-not-synced"));
}

TEST_F(CrashFiles, APlaceThatCannotTakeTheRecordingIsRefusedBeforeTheRun) {
  for (const std::string& place : {scratch_ / "tmp", scratch_ / "tmp/.keep/run.rec"}) {
    EXPECT_THAT(crash_script({"--check", kAllWhole, "--write-recording", place}, kCareful).err,
                HasSubstr("cannot write the recording " + place));
    EXPECT_FALSE(fs::exists(scratch_ / "d/s"));
  }
}

TEST_F(CrashFiles, TheFirstVersionOfARecordingIsStillRead) {
  const Finished done =
      recheck(source_path("fixtures/crash/unsynced-v1.rec"), {"--json", "--check", kAllWhole});
  EXPECT_THAT(causes_of(done), ElementsAre("file-not-synced"));
}

TEST_F(CrashFiles, ARecordingThatIsNotWholeIsRefusedByName) {
  const std::string whole = file_bytes(source_path("fixtures/crash/unsynced-v1.rec"));
  std::string flipped = whole;
  flipped[whole.size() / 2] ^= 1;
  const std::pair<std::string, std::string> cases[] = {
      {"", "it is not a recording"},
      {"derail recording 2\n", "it has version \"2\""},
      {whole.substr(0, whole.size() - 1), "its checksum does not match"},
      {flipped, "its checksum does not match"}};
  for (const auto& [bytes, cause] : cases) {
    const Finished done = recheck(scratch_.write("run.rec", bytes), {"--check", kAllWhole});
    EXPECT_EQ(done.status, 2);
    EXPECT_THAT(done.err, HasSubstr("run.rec: " + cause));
  }
  EXPECT_THAT(recheck(scratch_ / "absent", {}).err, HasSubstr("No such file"));
  EXPECT_THAT(recheck(recording_, {"--", "true"}).err, HasSubstr("it takes no program"));
}

}  // namespace
}  // namespace derail::testing
