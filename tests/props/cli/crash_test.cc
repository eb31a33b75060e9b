#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <csignal>
#include <filesystem>
#include <thread>

#include "tests/props/cli/crash_command.h"

namespace derail::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

TEST_F(CrashCommand, ReportsAFindingInEveryForm) {
  const std::string file = scratch_.write("d/<b>&f", "old");
  const Finished done = crash({"--check", "test -s {}/*f", "--html", scratch_ / "r.html", "--junit",
                               scratch_ / "r.xml", "--json", "--", "sh", "-c",
                               "echo noise; echo new > \"$0\"", file, "--json"});
  ASSERT_EQ(done.status, 1) << done.err;
  const Json report = parse_json(done.out, "stdout");
  EXPECT_EQ(report["states_tried"], report["states_total"]);
  ASSERT_EQ(report["violations"].size(), 1);
  EXPECT_EQ(report["violations"][0]["cause"], "overwritten-in-place");
  for (const char* name : {"r.html", "r.xml"}) {
    EXPECT_THAT(file_bytes(scratch_ / name), AllOf(HasSubstr("in place"), Not(HasSubstr("<b>&f"))));
  }
}

TEST_F(CrashCommand, BadUsageIsStatus2) {
  const std::vector<std::pair<std::vector<std::string>, std::string>> cases{
      {{"--check", " ", "--", "true"}, "--check is empty"},
      {{"--at", "1", "--", "true"}, "--at needs --inject"},
      {{"--html", scratch_ / "d/r.html", "--", "true"}, "lies in --dir"},
      {{"--check", "false {}"}, "a program is required"},
      {{"--check", "false {}", "--", "true"}, "changed nothing"}};
  for (const auto& [rest, message] : cases) {
    const Finished done = crash(rest);
    EXPECT_EQ(done.status, 2);
    EXPECT_THAT(done.err, HasSubstr(message));
  }
  EXPECT_FALSE(std::filesystem::exists(scratch_ / "d"));
}

TEST_F(CrashCommand, SaysSoWherePtraceIsNotAllowed) {
  std::vector<std::string> words = command({"--check", "true {}", "--", "mkdir", scratch_ / "d"});
  words.insert(words.begin(), {build_path("tests/record_actor"), "without-ptrace"});
  const Finished done = Program(words).wait();
  EXPECT_EQ(done.status, 2);
  EXPECT_THAT(done.err, HasSubstr("ptrace is not allowed here"));
  EXPECT_FALSE(std::filesystem::exists(scratch_ / "d"));
}

TEST_F(CrashCommand, CtrlCIsNoPassAndLeavesNothingBehind) {
  const std::string check = "test -e {}/a || { touch {}/begun; sleep 900; }";
  const auto has_begun = [&] {
    std::error_code gone;
    std::filesystem::recursive_directory_iterator entry(scratch_ / "tmp", gone), end;
    while (!gone && entry != end && entry->path().filename() != "begun") entry.increment(gone);
    return !gone && entry != end;
  };
  Program program(
      command({"--check", check, "--timeout", "1h", "--", "mkdir", "-p", scratch_ / "d/a"}),
      {"TMPDIR=" + scratch_ / "tmp"});
  while (!has_begun() && program.err_so_far().empty()) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  ::kill(program.pid(), SIGINT);
  const Finished done = program.wait();
  EXPECT_EQ(done.status, 2);
  EXPECT_THAT(done.out, HasSubstr("Interrupted"));
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(scratch_ / "tmp"), {}), 1);
}

TEST_F(CrashCommand, DerailTrainSurvivesPowerLoss) {
  const std::string data = scratch_.write("data.txt", std::string(4000, 'a'));
  const Finished done = crash({"--model",
                               "power",
                               "--time",
                               "10m",
                               "--json",
                               "--",
                               build_path("derail"),
                               "train",
                               "--data",
                               data,
                               "--model-dir",
                               scratch_ / "d",
                               "--nproc",
                               "2",
                               "--steps",
                               "2",
                               "--save-every",
                               "1",
                               "--keep",
                               "1",
                               "--layers",
                               "1",
                               "--width",
                               "32",
                               "--context",
                               "8"});
  ASSERT_EQ(done.status, 0) << done.out << done.err;
  const Json report = parse_json(done.out, "stdout");
  EXPECT_EQ(report["complete"], true);
  EXPECT_GT(report["states_tried"], 100);
}

}  // namespace
}  // namespace derail::testing
