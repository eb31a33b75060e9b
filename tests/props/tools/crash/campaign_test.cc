#include "props/tools/crash/campaign.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cerrno>
#include <filesystem>

#include "model/os/subprocess.h"
#include "props/tools/crash/report.h"
#include "tests/support/drawn_chart.h"
#include "tests/support/scratch.h"

namespace derail::props::crash {
namespace {

using namespace std::chrono_literals;
using ::testing::AllOf;
using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::ThrowsMessage;
using ::testing::UnorderedElementsAre;

/// The file f is "old" or "new", and "new" once that has been announced.
constexpr const char* kOldOrNew =
    R"sh(cd {}; case "$(cat f)" in new) ;; old) ! grep -q saved "$DERAIL_OUTPUT";; *) exit 1;; esac)sh";
/// There is a folder c-N, and each has both its files.
constexpr const char* kWholeFolders =
    R"(cd {}; for c in c-*; do [ -s "$c/a" ] && [ -s "$c/b" ] || exit 1; done)";
constexpr const char* kCorrect = "echo new > t; sync t; mv t f; sync .; echo saved";

std::vector<std::string> causes(const Findings& findings) {
  std::vector<std::string> names;
  names.reserve(findings.list.size());
  for (const Defect& defect : findings.list) names.push_back(defect.cause);
  return names;
}

class Crash : public ::testing::Test {
 protected:
  Crash() { scratch_.write("d/f", "old\n"); }

  void start_with_a_folder() {
    scratch_.write("d/c-1/a", "1");
    scratch_.write("d/c-1/b", "1");
    options_.check.text = kWholeFolders;
  }
  Findings test(const std::string& script) {
    const std::string place = options_.injection ? "{}" : options_.directory;
    options_.program = {"sh", "-ec", "cd \"$0\"; " + script, place};
    return test_program(options_);
  }

  testing::Scratch scratch_;
  Options options_{.directory = scratch_ / "d",
                   .check = {kOldOrNew, false, 10min},
                   .time = 1h,
                   .out = scratch_ / "kept here"};
};

TEST_F(Crash, TheChartTellsWhichCrashesTheCheckSurvives) {
  const Findings findings = test("echo new > t; mv t f; sync f; sync .; echo saved");
  EXPECT_THAT(testing::drawn(findings.chart.value()),
              ElementsAre("the start [++]", "1 creates t [++]", "2 writes 4 bytes to t [++]",
                          "3 renames t to f [+X]exit status 1", "4 syncs f [++]",
                          "5 syncs the top directory [++]", "the program prints \"saved\""));
}

TEST_F(Crash, TheChartShowsAFailingStateAtEachPointThatCanLeaveIt) {
  const Findings findings = test("echo new > t; mv t f; : > log; rm log; sync f; sync .");
  EXPECT_THAT(testing::drawn(findings.chart.value()), Contains(HasSubstr(" log [+X]")).Times(2));
}

TEST_F(Crash, TheChartOfALongRunHasItsFirstFailure) {
  options_.model = CrashModel::kill;
  const Findings findings = test("for i in $(seq 150); do : > t; rm t; done; echo new > f");
  const Chart& chart = findings.chart.value();
  EXPECT_THAT(testing::drawn(chart), Contains(HasSubstr("[X]")));
  EXPECT_THAT(chart.left_out, ElementsAre("Only operations 203 to 302 of 302 are drawn."));
}

TEST_F(Crash, ACorrectProgramHasNoFinding) {
  const Findings findings = test(kCorrect);
  EXPECT_THAT(causes(findings), IsEmpty());
  EXPECT_GE(findings.states_total(), 6);
  EXPECT_EQ(findings.states_tried(), findings.states_total());
  EXPECT_EQ(findings.checks, findings.states_total());
  EXPECT_FALSE(std::filesystem::exists(options_.out));
}

TEST_F(Crash, WithoutTheFilesSyncTheRenameComesTooSoon) {
  const Findings findings = test("echo new > t; mv t f; sync .; echo saved");
  ASSERT_THAT(causes(findings), ElementsAre("file-not-synced"));
  const Defect& defect = findings.list[0];
  EXPECT_EQ(defect.headline, "t is not synced when the program renames t to f");
  EXPECT_THAT(defect.story, ElementsAre(HasSubstr("writes 4 bytes to t   <- "),
                                        HasSubstr("renames t to f"), HasSubstr("power loss")));
  EXPECT_NE(testing::file_bytes(defect.directory + "/f"), "new\n");
  EXPECT_EQ(Subprocess({{"sh", "-c", defect.command}}).wait(), 1);
  EXPECT_EQ(testing::file_bytes(scratch_ / "d/f"), "new\n");
}

TEST_F(Crash, WithoutTheDirectorysSyncThePromiseIsBroken) {
  const Findings findings = test("echo new > t; sync t; mv t f; echo saved");
  ASSERT_THAT(causes(findings), ElementsAre("directory-not-synced"));
  EXPECT_EQ(findings.list[0].headline,
            "the top directory is not synced when the program prints \"saved\"");
  EXPECT_THAT(findings.list[0].story, Contains(HasSubstr("renames t to f   <- lost")));
  EXPECT_EQ(testing::file_bytes(findings.list[0].directory + "/f"), "old\n");
}

TEST_F(Crash, TheAnnouncementIsPickedFromTheLinesAroundIt) {
  EXPECT_THAT(test("echo new > t; sync t; mv t f; echo a; echo saved; echo b").list.at(0).headline,
              HasSubstr("prints \"saved\""));
}

TEST_F(Crash, ShowsASyncThatCameBeforeTheFlush) {
  const Defect defect = test("exec 3> t; sync t; echo new >&3; mv t f; sync .").list.at(0);
  EXPECT_THAT(defect.story, Contains(HasSubstr("syncs t   <- too soon")));
  EXPECT_THAT(defect.fix, HasSubstr("call flush() before the fsync"));
}

TEST_F(Crash, TheFirstSaveInPlaceCountsWithTheLaterOnes) {
  options_.model = CrashModel::kill;
  options_.check.text = "test ! -e {}/g || test -s {}/g";
  EXPECT_THAT(causes(test("echo 1 > g; echo 2 > g; echo 3 > g; echo")),
              ElementsAre("overwritten-in-place"));
}

TEST_F(Crash, ProcessDeathNeedsNoSync) {
  options_.model = CrashModel::kill;
  EXPECT_THAT(causes(test("echo new > t; mv t f; echo saved")), IsEmpty());
}

TEST_F(Crash, WritingInPlaceIsOneCauseHoweverItFails) {
  const Findings findings = test("echo new > f; sync f; echo saved");
  ASSERT_THAT(causes(findings), ElementsAre("overwritten-in-place"));
  EXPECT_EQ(findings.list[0].fault, "kill");
  EXPECT_GT(findings.list[0].states, 1);
}

TEST_F(Crash, NamesTheOtherCausesOfDeath) {
  options_.model = CrashModel::kill;
  const auto cause_of = [&](const std::string& script) {
    scratch_.write("d/f", "old\n");
    return causes(test(script));
  };
  EXPECT_THAT(cause_of("echo saved; echo new > t; mv t f"), ElementsAre("announced-early"));
  EXPECT_THAT(cause_of("echo new > t; rm f; mv t f"), ElementsAre("deleted-before-replaced"));
  EXPECT_THAT(cause_of("echo new > t; mv f g; mv t f"), ElementsAre("not-atomic"));
  EXPECT_THAT(cause_of("exec 3> t; mv t f; echo new >&3"), ElementsAre("visible-before-complete"));
  std::filesystem::remove(scratch_ / "d/f");
  EXPECT_THAT(causes(test(kCorrect)), ElementsAre("fails-from-the-start"));
}

TEST_F(Crash, DeathCutsAWriteOnlyBetweenPages) {
  options_.model = CrashModel::kill;
  options_.check.text = "case $(wc -c < {}/f) in 4|104|10104) ;; *) exit 1;; esac";
  const std::string append = "dd if=/dev/zero of=f oflag=append conv=notrunc count=1 bs=";
  const Findings findings = test(append + "100; " + append + "10000");
  ASSERT_THAT(causes(findings), ElementsAre("torn-write"));
  EXPECT_EQ(std::filesystem::file_size(findings.list[0].directory + "/f") % 4096, 0);
}

TEST_F(Crash, OneFaultInEverySaveIsOneFinding) {
  start_with_a_folder();
  options_.model = CrashModel::kill;
  const Findings findings =
      test("for n in 2 3 4; do mkdir c-$n; echo > c-$n/a; echo > c-$n/b; rm -r c-$((n-1)); done");
  ASSERT_THAT(causes(findings),
              UnorderedElementsAre("visible-before-complete", "deleted-piecemeal"));
  for (const Defect& defect : findings.list) EXPECT_EQ(defect.paths.size(), 3);
}

TEST_F(Crash, FindsEachSyncThatAFolderNeeds) {
  start_with_a_folder();
  const auto rotate = [&](const std::string& files, const std::string& folder,
                          const std::string& top) {
    std::filesystem::remove_all(scratch_ / "d/c-2");
    start_with_a_folder();
    return test("mkdir t; echo > t/a; echo > t/b;" + files + folder + "mv t c-2;" + top +
                "mv c-1 x; sync .; rm -r x");
  };
  EXPECT_THAT(causes(rotate("sync t/a t/b;", "sync t;", "sync .;")), IsEmpty());
  EXPECT_THAT(rotate("sync t/a;", "sync t;", "sync .;").list.at(0).paths, ElementsAre("c-2/b"));
  EXPECT_EQ(rotate("sync t/a t/b;", "", "sync .;").list.at(0).headline,
            "t/ is not synced when the program renames t/ to c-2/");
  EXPECT_EQ(rotate("sync t/a t/b;", "sync t;", "").list.at(0).headline,
            "the top directory is not synced when the program renames c-1/ to x/");
}

TEST_F(Crash, RefusesWhatItCannotJudge) {
  EXPECT_THAT([&] { test("echo oh no; exit 3"); },
              ThrowsMessage<UsageError>(AllOf(HasSubstr("status 3"), HasSubstr("| oh no"))));
  scratch_.write("d/f", "bad\n");
  EXPECT_THAT([&] { test("echo worse > f"); },
              ThrowsMessage<UsageError>(HasSubstr("fails on the final, uncrashed state")));
  options_.check.text.clear();
  EXPECT_THAT([&] { test(kCorrect); }, ThrowsMessage<UsageError>(HasSubstr("no checkpoint in a")));
  options_.out = scratch_ / "d/../d/out";
  EXPECT_THAT([&] { test(kCorrect); }, ThrowsMessage<UsageError>(HasSubstr("lies in --dir")));
}

TEST_F(Crash, SaysHowFarItGotWhenTimeRunsOut) {
  options_.time = 300ms;
  options_.check.text = "sleep 0.1; cat {}/*";
  const Findings findings = test("for n in 1 2 3 4 5 6; do echo $n > $n; done");
  EXPECT_LT(findings.states_tried(), 6);
  const Report report = report_of(options_, findings, {baseline_format(), "", ""});
  EXPECT_THAT(report.closing, HasSubstr("A longer --time tries more."));
  EXPECT_EQ(report.json["complete"], false);
}

TEST_F(Crash, APersistentCheckStartsOnceAndAgainIfItDies) {
  options_.model = CrashModel::kill;
  options_.check.persistent = true;
  const std::string starts = scratch_ / "starts";
  const std::string start = "echo >> " + starts + "; echo noise; while read -r d; do ";
  options_.check.text = start +
                        R"([ -s "$d/f" ] && echo ok || echo "fail: $d is empty in start" )" +
                        "$(wc -l < " + starts + "); done";
  EXPECT_EQ(test("echo new > f").list.at(0).verdict.failure, "{} is empty in start 1");
  options_.check.text = start + R"([ -s "$d/f" ] || exit 9; echo ok; done)";
  const Findings findings = test("echo newer > f");
  EXPECT_THAT(findings.list.at(0).verdict.failure, HasSubstr("status 9"));
  EXPECT_EQ(findings.list[0].states, 1);
}

TEST_F(Crash, ACheckThatHangsHasFailed) {
  for (const bool persistent : {false, true}) {
    const auto checker = make_command_checker({"sleep 900", persistent, 20ms}, scratch_.path());
    EXPECT_EQ(checker->check(scratch_.path(), "")->failure, "timed out after 0.02 s");
  }
}

TEST_F(Crash, ThePathReachesTheCheckAsOneWord) {
  const std::string odd = scratch_ / "it's $(a) b";
  scratch_.write("it's $(a) b/f", "");
  EXPECT_FALSE(make_command_checker({"test -f {}/f"}, scratch_.path())->check(odd, "")->failed());
}

TEST_F(Crash, InjectionFailsEachCallOnACopy) {
  options_.injection = {ENOSPC};
  const Findings correct = test(kCorrect);
  EXPECT_THAT(causes(correct), IsEmpty());
  EXPECT_EQ(correct.states_tried(), correct.calls.size());
  EXPECT_GE(correct.states_tried(), 5);
  EXPECT_THAT(causes(test("echo new > f")), ElementsAre("error-leaves-damage"));
  EXPECT_THAT(causes(test("echo new > t || true; mv t f")), ElementsAre("error-ignored"));
  EXPECT_EQ(testing::file_bytes(scratch_ / "d/f"), "old\n");
}

TEST_F(Crash, InjectionAtOneCallShowsARetriedSync) {
  options_.injection = {EIO, 3};
  const std::string retries = "echo new > t; sync t || sync t; mv t f; sync .";
  const Findings findings = test(retries);
  EXPECT_THAT(causes(findings), ElementsAre("failed-fsync-trusted"));
  EXPECT_EQ(findings.states_total(), 1);
  options_.injection->call = 99;
  EXPECT_THAT([&] { test(retries); }, ThrowsMessage<UsageError>(HasSubstr("--at is 99")));
  options_.program = {"true"};
  EXPECT_THAT([&] { test_program(options_); }, ThrowsMessage<UsageError>(HasSubstr("Put {} in")));
}

/// A Hugging Face checkpoint, as far as the built-in check can tell.
constexpr const char* kSaveFunction = R"sh(
  fill() {
    printf '\2\0\0\0\0\0\0\0{}' > $1/model.safetensors
    echo "{\"global_step\": $2}" > $1/trainer_state.json
  }
  save() { mkdir t; fill t $1; sync t/* t; mv t checkpoint-$1; }
  drop() { mv checkpoint-$1 x; sync .; rm -r x; }
)sh";

TEST_F(Crash, TheBuiltInCheckHoldsAProgramToWhatItHadFinished) {
  options_.check.text.clear();
  const auto causes_of = [&](const std::string& script) {
    std::filesystem::remove_all(options_.directory);
    std::filesystem::create_directory(options_.directory);
    return causes(test(kSaveFunction + script));
  };
  EXPECT_THAT(causes_of("save 1; sync .; save 2; sync .; drop 1"), IsEmpty());
  EXPECT_THAT(causes_of("save 1"), ElementsAre("directory-not-synced"));
  EXPECT_THAT(causes_of("save 1; sync .; drop 1; save 2; sync ."), ElementsAre("not-atomic"));
  EXPECT_THAT(causes_of("mkdir checkpoint-1; fill checkpoint-1 1"),
              Contains("visible-before-complete"));
}

}  // namespace
}  // namespace derail::props::crash
