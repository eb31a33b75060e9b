#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>

#include "model/text/json.h"
#include "tests/support/paths.h"
#include "tests/support/program.h"
#include "tests/support/scratch.h"

namespace derail::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

/// Makes `derail` behave as it does in the wheel, where no second program lies beside it.
const std::vector<std::string> kAlone = {"DERAIL_TENSORS="};

TEST(TwoPrograms, TheFirstLoadsNeitherLibTorchNorTheAwsSdk) {
  const auto libraries_of = [](std::string_view program) {
    return Program({build_path(program)}, {"LD_TRACE_LOADED_OBJECTS=1"}).wait().out;
  };
  EXPECT_THAT(libraries_of("derail"), AllOf(HasSubstr("libc.so"), Not(HasSubstr("libtorch")),
                                            Not(HasSubstr("libc10")), Not(HasSubstr("libaws"))));
  EXPECT_THAT(libraries_of("derail-tensors"), HasSubstr("libtorch"));
}

TEST(TwoPrograms, TheSecondGetsTheArgumentsAsTypedAndGivesTheStatus) {
  const Scratch scratch;
  const std::string second = scratch.write("second", "#!/bin/sh\nprintf '[%s]' \"$@\"\nexit 7\n");
  std::filesystem::permissions(second, std::filesystem::perms::owner_all);
  const Finished loop =
      run_derail({"loop", "--gas=2", "backward  step $HOME"}, {"DERAIL_TENSORS=" + second});
  EXPECT_EQ(loop.status, 7);
  EXPECT_EQ(loop.out, "[loop][--gas=2][backward  step $HOME]");
}

TEST(TwoPrograms, AloneEachCommandWithTensorsSaysHowToGetThem) {
  const Scratch scratch;
  const std::string config = scratch.write("ds.json", "{}");
  const std::vector<std::vector<std::string>> commands = {
      {"loop", "backward step"},
      {"train", "--data", config, "--model-dir", scratch.path() + "/run"},
      {"check", "--suite", "zero"},
      {"check", "--config", config},
      {"check", "--bug", "zero-grad-trusts-boundary-flag"},
      {"zoo"},
      {"replay", source_path("fixtures/scenarios/zoo/zero-grad-trusts-boundary-flag.json")},
  };
  for (const auto& command : commands) {
    const Finished refused = run_derail(command, kAlone);
    EXPECT_EQ(refused.status, 2) << command[0];
    EXPECT_THAT(refused.err, AllOf(HasSubstr("tensors."), HasSubstr("./dev build"))) << command[0];
  }
  EXPECT_FALSE(std::filesystem::exists(scratch.path() + "/run"));
}

TEST(TwoPrograms, AloneAPlainCheckNamesTheSuitesThatItCouldNotRun) {
  const Finished text = run_derail({"check", "--runs", "20"}, kAlone);
  EXPECT_EQ(text.status, 0) << text.err;
  EXPECT_THAT(text.out, HasSubstr("zero and train suites"));
  const Json report = parse_json(run_derail({"check", "--runs", "20", "--json"}, kAlone).out, "");
  EXPECT_EQ(dump_json(report["suites_needing_tensors"]), R"(["zero","train"])");
}

TEST(TwoPrograms, BothGiveTheSameCheckpointRuns) {
  const auto digest_of = [](std::string_view program) {
    Program check({build_path(program), "check", "--suite", "checkpoint", "--runs", "40", "--json"},
                  kAlone);
    return parse_json(check.wait().out, "stdout").at("digest");
  };
  EXPECT_EQ(digest_of("derail"), digest_of("derail-tensors"));
}

TEST(TwoPrograms, ASecondProgramThatIsMissingOrIsTheFirstIsAnError) {
  const Finished missing = run_derail({"loop", "step"}, {"DERAIL_TENSORS=/no/such/program"});
  EXPECT_EQ(missing.status, 2);
  EXPECT_THAT(missing.err, HasSubstr("Cannot run /no/such/program"));
  EXPECT_EQ(run_derail({"loop", "step"}, {"DERAIL_TENSORS=" + build_path("derail")}).status, 2);
}

}  // namespace
}  // namespace derail::testing
