// `derail crash` gives a pass only for what it has tried, and a finding for all that went wrong.

#include <gmock/gmock.h>

#include "tests/props/cli/crash_command.h"

namespace derail::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

class CrashVerdict : public CrashCommand {
 protected:
  void expect_no_verdict(const Finished& done, const std::string& cause) const {
    EXPECT_EQ(done.status, 2);
    EXPECT_THAT(done.out + done.err, AllOf(HasSubstr(cause), Not(HasSubstr("all passed"))));
    EXPECT_THAT(junit(), HasSubstr("<error"));
  }
};

TEST_F(CrashVerdict, APassSaysWhatWasTriedAndWhatWasNot) {
  const Finished done = crash_script({"--check", kWholeOrAbsent}, kCareful);
  EXPECT_EQ(done.status, 0) << done.err;
  EXPECT_THAT(done.out, AllOf(HasSubstr("process death in 4 of 4 states and power loss in"),
                              Not(HasSubstr("Not tested"))));
  EXPECT_THAT(junit(), AllOf(Not(HasSubstr("<error")), Not(HasSubstr("<skipped"))));

  const Finished deaths = crash_script({"--check", kWholeOrAbsent, "--model", "kill"}, kUnsynced);
  EXPECT_EQ(deaths.status, 0);
  EXPECT_THAT(deaths.out, HasSubstr("No power loss was tried"));
  EXPECT_THAT(junit(), HasSubstr("<skipped"));
}

TEST_F(CrashVerdict, AProgramThatSavesNothingThereIsNoPass) {
  expect_no_verdict(crash_script({"--check", kWholeOrAbsent}, "sync ."), "changed nothing under");
  expect_no_verdict(crash_script({"--check", kWholeOrAbsent}, "echo done > ../s"),
                    "Elsewhere it wrote " + fs::weakly_canonical(scratch_ / "s").string());
  expect_no_verdict(crash_script({"--check", kWholeOrAbsent}, "echo 1 > log; echo done > ../s"),
                    "There the program changed log.");
}

TEST_F(CrashVerdict, AnOldCheckpointEarnsAPassOnlyForAProgramThatDeletes) {
  scratch_.write("d/c-1", "done");
  scratch_.write("d/c-2", "done");
  const auto status_of = [&](const std::string& script) {
    return crash({"--check", "grep -q done {}/c-2", "--", "sh", "-c", script, scratch_ / "d"})
        .status;
  };
  EXPECT_EQ(status_of("echo 1 > \"$0/log\"; echo done > \"$0/../c-3\""), 2);
  EXPECT_EQ(status_of("rm \"$0/c-1\""), 0);
}

TEST_F(CrashVerdict, ASaveThroughASymlinkIsNoPass) {
  fs::create_directory(scratch_ / "big");
  const std::string check = "test ! -e {}/ck/s || grep -q done {}/ck/s";
  expect_no_verdict(crash_script({"--check", check}, "ln -s ../big ck; echo done > ck/s"),
                    "saves through the symlink ck");

  const Finished logs = crash_script({"--check", kWholeOrAbsent},
                                     std::string("ln -s ../big ck; echo 1 > ck/log;") + kCareful);
  EXPECT_EQ(logs.status, 0);
  EXPECT_THAT(logs.out, HasSubstr("note: The symlink ck leads out"));
}

TEST_F(CrashVerdict, ACheckThatLooksElsewhereIsNoPass) {
  const std::string real = "grep -q done '" + scratch_ / "d/s" + "'";
  expect_no_verdict(crash_script({"--check", real}, kUnsynced), "--check has no {}");
  expect_no_verdict(crash_script({"--check", real + " # {}"}, kUnsynced), "passes mean nothing");
  expect_no_verdict(
      crash_script({"--persistent", "--check", "while read d; do echo ok; done"}, kUnsynced),
      "passes mean nothing");
}

TEST_F(CrashVerdict, ACheckThatOnlyLooksAtSizesCanEarnAPass) {
  EXPECT_EQ(crash_script({"--check", "test ! -e {}/s || test -s {}/s"}, kCareful).status, 0);
}

TEST_F(CrashVerdict, ThePlaceOfTheStateMayBeInQuotes) {
  const std::string odd = scratch_ / "it's a \"$tmp\"";
  fs::create_directory(odd);
  for (const std::string place : {"{}/s", "\"{}\"/s", "\"{}/s\"", "'{}/s'"}) {
    fs::remove_all(scratch_ / "d");
    fs::create_directory(scratch_ / "d");
    const std::string check = "p=" + place + "; test ! -e \"$p\" || grep -q done \"$p\"";
    const Words words = command({"--json", "--check", check, "--", "sh", "-c",
                                 std::string("cd \"$0\"; ") + kUnsynced, scratch_ / "d"});
    EXPECT_THAT(causes_of(Program(words, {"TMPDIR=" + odd}).wait()), ElementsAre("file-not-synced"))
        << place;
  }
}

/// The check's parent is its supervisor.
constexpr const char* kInterruptDerail = "kill -INT $(cut -d' ' -f4 /proc/$PPID/stat); ";

TEST_F(CrashVerdict, NeitherACheckNorAFurtherRunChangesTheUsersFiles) {
  const std::string mine = scratch_.write("best", "mine");
  const std::string check = "rm -f '" + mine + "'; " + kWholeOrAbsent;
  EXPECT_EQ(crash_script({"--check", check}, kCareful).status, 0);
  const std::string script = std::string(kCareful) + "; cp s \"$1/best\"; mkdir -p \"$1/logs\"";
  EXPECT_EQ(crash_script({"--inject", "EIO", "--check", check}, script).status, 0);
  EXPECT_EQ(file_bytes(mine), "mine");
  EXPECT_FALSE(fs::exists(scratch_ / "logs"));
}

/// The check ends the search itself after 60 states, so that no clock decides the test.
TEST_F(CrashVerdict, BusyFilesDoNotCrowdOutTheSave) {
  const std::string count = "'" + scratch_ / "count" + "'";
  const std::string check = "echo >> " + count + "; test $(wc -l < " + count + ") -lt 60 || " +
                            kInterruptDerail + kWholeOrAbsent;
  for (const std::string busy : {"for i in $(seq 20); do echo $i >> a; echo $i >> b; done;",
                                 "for i in $(seq 20); do echo $i > sample-$i; done;"}) {
    const Finished done =
        crash_script({"--json", "--time", "1h", "--check", check}, busy + kUnsynced + "; " + busy);
    EXPECT_THAT(causes_of(done), Contains("file-not-synced")) << busy;
    EXPECT_EQ(json_of(done)["complete"], false);
  }
}

TEST_F(CrashVerdict, ASearchThatIsCutShortNamesWhatItNeverTried) {
  const std::string count = "'" + scratch_ / "count" + "'";
  const std::string check = "echo >> " + count + "; test $(wc -l < " + count + ") -lt 8 || " +
                            kInterruptDerail + kWholeOrAbsent;
  const Finished done =
      crash_script({"--json", "--time", "1h", "--check", check},
                   std::string("for f in a b c d e f; do echo 1 > $f; done;") + kCareful);
  Json report = json_of(done);
  ASSERT_EQ(report["covered"].size(), 2);
  for (const Json& each : report["covered"]) {
    EXPECT_GT(each["tried"], 0);
    EXPECT_THAT(each["never_tried"].get<Words>(), AllOf(Not(Contains("s")), Not(ElementsAre())));
  }
  EXPECT_THAT(report["not_tested"].get<Words>(), Contains(HasSubstr("No power loss was aimed at")));
}

TEST_F(CrashVerdict, NoStateTriedIsAnError) {
  expect_no_verdict(
      crash_script({"--time", "1ms", "--check", std::string("sleep .1; ") + kWholeOrAbsent},
                   kCareful),
      "--time ran out before any");
}

TEST_F(CrashVerdict, TheBuiltInCheckSeesTheNewestCheckpointDeleted) {
  const std::string saves = "for n in 1 2; do cp -r '" +
                            source_path("fixtures/checkpoints/orbax/2") +
                            "' $n.orbax-checkpoint-tmp; mv $n.orbax-checkpoint-tmp $n; done;";
  const Words flags{"--json", "--model", "kill"};
  EXPECT_EQ(crash_script(flags, saves + "mv 1 old; rm -r old").status, 0);
  EXPECT_THAT(causes_of(crash_script(flags, saves + "mv 2 old; rm -r old")),
              ElementsAre("fails-without-crash"));
}

TEST_F(CrashVerdict, AFinalStateThatFailsIsAFindingIfAnotherPasses) {
  const Finished done = crash_script({"--json", "--check", kWholeOrAbsent}, "echo x > t; mv t s");
  EXPECT_EQ(done.status, 1);
  EXPECT_THAT(causes_of(done), ElementsAre("fails-without-crash"));
  expect_no_verdict(crash_script({"--check", "grep -q never {}/s"}, kCareful),
                    "on every other that was tried");
}

TEST_F(CrashVerdict, AProgramThatFailsIsAFindingOnlyIfItSpoilsItsSave) {
  const Finished done = crash_script({"--check", kWholeOrAbsent}, "echo x > t; mv t s; exit 3");
  EXPECT_EQ(done.status, 1);
  EXPECT_THAT(done.out, AllOf(HasSubstr("fails-without-crash"), HasSubstr("ends with status 3")));
  expect_no_verdict(crash_script({"--check", kWholeOrAbsent}, std::string(kCareful) + "; exit 3"),
                    "ended with status 3");
  expect_no_verdict(crash_script({"--check", "test -e {}/s"}, "echo 1 > log; exit 3"),
                    "ended with status 3");
}

TEST_F(CrashVerdict, AProgramThatHangsIsAFinding) {
  const Finished done = crash_script(
      {"--json", "--program-timeout", "200ms", "--check", kWholeOrAbsent}, "exec sleep 900");
  EXPECT_EQ(done.status, 1);
  EXPECT_THAT(causes_of(done), ElementsAre("program-hangs"));
}

TEST_F(CrashVerdict, AWholeSaveThatResumesWronglyNeedsNoCrash) {
  const Finished done =
      crash_script({"--json", "--model", "kill", "--check", kWholeOrAbsent},
                   std::string("echo wrong > t; sync t; mv t s; sync .;") + kCareful);
  ASSERT_THAT(causes_of(done), ElementsAre("fails-without-crash"));
  EXPECT_THAT(json_of(done)["violations"][0]["headline"].get<std::string>(),
              HasSubstr("no crash is needed"));
}

TEST_F(CrashVerdict, ALoudSymptomDoesNotHideAQuietOne) {
  const std::string check =
      "cd {}; test -e s || exit 0; test -s s || { echo EOFError; exit 1; };"
      "grep -q done s || { echo other weights; exit 1; }";
  const Finished done = crash_script({"--model", "kill", "--check", check},
                                     "exec 3> s; printf do >&3; printf ne >&3");
  EXPECT_THAT(done.out, AllOf(HasSubstr("for 1 cause"), HasSubstr(": EOFError"),
                              HasSubstr("also: exit status 1: other weights")));
}

TEST_F(CrashVerdict, ARenameFromOutsideIsAWarningAndExdevShowsTheCopy) {
  const std::string script = "echo done > $1/t; sync $1/t; mv $1/t s; sync .";
  const Finished plain = crash_script({"--check", kWholeOrAbsent}, script);
  EXPECT_EQ(plain.status, 0);
  EXPECT_THAT(plain.out, HasSubstr("warning: s is renamed in from"));
  EXPECT_THAT(
      causes_of(crash_script({"--json", "--inject", "EXDEV", "--check", kWholeOrAbsent}, script)),
      Contains("visible-before-complete"));
  expect_no_verdict(crash_script({"--inject", "EXDEV", "--check", kWholeOrAbsent}, kCareful),
                    "renames nothing into or out of");
}

TEST_F(CrashVerdict, EaccesShowsASwallowedPermissionError) {
  const Words flags{"--json", "--inject", "EACCES", "--check",
                    "! grep -q saved \"$DERAIL_OUTPUT\" || grep -q done {}/s"};
  EXPECT_EQ(crash_script(flags, "echo done > t; mv t s; echo saved").status, 0);
  EXPECT_THAT(causes_of(crash_script(flags, "echo done > t; mv t s || cp t s || :; echo saved")),
              ElementsAre("error-ignored"));
}

TEST_F(CrashVerdict, ASynchronousWriteMakesOnlyItsOwnBytesDurable) {
  const std::string tail = "printf ne | dd of=t seek=1 bs=2 conv=notrunc oflag=dsync; mv t s";
  const Words flags{"--json", "--check", kWholeOrAbsent};
  EXPECT_EQ(crash_script(flags, "printf do | dd of=t bs=2 oflag=dsync;" + tail).status, 0);
  EXPECT_THAT(causes_of(crash_script(flags, "printf do > t;" + tail)),
              ElementsAre("file-not-synced"));
}

}  // namespace
}  // namespace derail::testing
