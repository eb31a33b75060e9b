// Exit 0 is a claim: what check, replay, conform and loop say when they have tested little or
// nothing.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <set>
#include <sstream>
#include <thread>

#include "model/text/json.h"
#include "tests/support/paths.h"
#include "tests/support/program.h"

namespace derail::testing {
namespace {

using ::testing::AllOf;
using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

/// A framework that runs every loop and applies nothing. It keeps the requests. A file beside it
/// makes it refuse every config, or stall.
constexpr std::string_view kIdleDriver = R"sh(
while read -r request; do
  printf '%s\n' "$request" >>"$0.requests"
  case "$request" in
    *hello*)
      echo '{"reply": "hello", "protocol": 1, "name": "Idle", "versions": {}, "stages": [0],' \
        '"variants": [[], ["rare"]], "documented": [], "ruled_out": []}' ;;
    *script*) echo '{"reply": "script", "script": ""}' ;;
    *)
      if [ -e "$0.stalls" ]; then touch "$0.stalled"; sleep 600; fi
      if [ -e "$0.refuses" ]; then error=', "error": {"op": -1, "text": "no fp16 here"}'; fi
      echo '{"reply": "run", "readings": []'"$error}" ;;
  esac
done
)sh";

constexpr const char* kCheckpointBug = "partial-checkpoint-is-latest";
constexpr const char* kGradientBug = "zero-grad-trusts-boundary-flag";

class Verdicts : public ::testing::Test {
 protected:
  using Words = std::vector<std::string>;

  Words with_reports(Words words) const {
    scratch.write("junit.xml", "an earlier, green report");
    words.insert(words.end(), {"--json", "--junit", scratch / "junit.xml"});
    if (words[0] != "replay") words.insert(words.end(), {"--out", scratch / "out"});
    return words;
  }
  std::string junit() const { return file_bytes(scratch / "junit.xml"); }

  Json passes(const Words& words, const Words& environment = {}) const {
    const Finished done = run_derail(with_reports(words), environment);
    EXPECT_EQ(done.status, 0) << done.out << done.err;
    EXPECT_THAT(junit(), HasSubstr(R"(failures="0" errors="0")"));
    return parse_json(done.out, "stdout");
  }

  /// The cause, which the status, the JSON and JUnit must all give.
  std::string no_verdict(const Finished& done) const {
    EXPECT_EQ(done.status, 2) << done.out << done.err;
    EXPECT_THAT(junit(), AllOf(HasSubstr(R"(errors="1")"), HasSubstr("<error message=")));
    return parse_json(done.out, "stdout").value("error", "");
  }
  std::string no_verdict(const Words& words) const {
    return no_verdict(run_derail(with_reports(words)));
  }

  static Words not_tested(const Json& result) { return result["not_tested"].get<Words>(); }

  std::string scenario_with(const std::string& members) const {
    return scratch.write("s.json", R"({"derail_scenario": 1, "suite": "checkpoint",
        "workload": {"ops": ["save 10"]}, )" +
                                       members + "}");
  }

  /// Whatever it finds is accepted.
  Words conform(const Words& more) const {
    Words words = {"conform", driver, "--python",         "sh",
                   "--world", "1",    "--write-baseline", scratch / "known.json"};
    words.insert(words.end(), more.begin(), more.end());
    return words;
  }

  Scratch scratch;
  std::string driver = scratch.write("idle.sh", kIdleDriver);
};

TEST_F(Verdicts, CheckSumsUpInAFewLinesAndKeepsItsCountersBehindAFlag) {
  Words words = {"check", "--suite", "checkpoint", "--storage", "nfs", "--runs", "20"};
  const std::string brief = run_derail(words).out;
  EXPECT_LE(std::ranges::count(brief, '\n'), 6) << brief;
  EXPECT_THAT(brief, AllOf(HasSubstr("checkpoint 20"), HasSubstr("on nfs storage"),
                           HasSubstr("Not tested  No run reached posix and object storage"),
                           Not(HasSubstr("no-deadlock"))));
  EXPECT_GT(passes(words)["invariants"]["no-deadlock"], 0);
  words.emplace_back("--counters");
  EXPECT_THAT(run_derail(words).out, HasSubstr("no-deadlock"));
}

TEST_F(Verdicts, SuitesThatDidNotRunAreNamedAndSkipped) {
  const Json light = passes({"check", "--runs", "20"}, {"DERAIL_TENSORS="});
  EXPECT_EQ(light["suites_needing_tensors"], Json::array({"zero", "train"}));
  EXPECT_THAT(not_tested(light), Contains(HasSubstr("The zero and train suites need tensors")));
  EXPECT_THAT(junit(), HasSubstr(R"(name="the suites that need tensors"><skipped)"));

  EXPECT_THAT(not_tested(passes({"check", "--runs", "1"})),
              Contains("The checkpoint suite, which got no run."));
}

TEST_F(Verdicts, AnExhaustiveSearchThatIsCutShortIsNoPass) {
  EXPECT_NE(no_verdict({"check", "--suite", "checkpoint", "--strategy", "exhaustive", "--bound",
                        "8", "--time", "100ms"}),
            "");
}

TEST_F(Verdicts, BadInputLeavesNoEarlierReport) {
  EXPECT_THAT(no_verdict({"check", "--config", scratch / "absent"}), HasSubstr("No such file"));
  EXPECT_THAT(no_verdict({"replay", scratch / "absent"}), HasSubstr("No such file"));
  EXPECT_THAT(no_verdict(Words{"conform", "deepsped"}), HasSubstr("unknown framework"));
  EXPECT_THAT(
      no_verdict(run_derail(with_reports({"check", "--suite", "zero"}), {"DERAIL_TENSORS="})),
      HasSubstr("needs tensors"));
}

TEST_F(Verdicts, ABugOfAnotherSuiteIsRefused) {
  EXPECT_THAT(no_verdict({"check", "--suite", "zero", "--bug", kCheckpointBug, "--runs", "5"}),
              HasSubstr("The checkpoint or train suite does"));
  EXPECT_THAT(no_verdict({"check", "--suite", "checkpoint", "--bug", kGradientBug, "--runs", "5"}),
              HasSubstr("the checkpoint suite does not test"));
  // The first run is of the zero suite.
  EXPECT_THAT(no_verdict({"check", "--bug", kCheckpointBug, "--runs", "1"}),
              HasSubstr("no run checked that"));

  const std::string planted = scenario_with(R"("bug": ")" + std::string(kGradientBug) + '"');
  EXPECT_THAT(no_verdict({"replay", planted}), HasSubstr("s.json: bug: the checkpoint suite"));
  passes({"replay", planted, "--no-bug"});
  EXPECT_THAT(no_verdict({"replay", planted, "--bug", kGradientBug}), HasSubstr("--bug: "));
}

TEST_F(Verdicts, AConfigIsSaidToBeTestedOnTheReferenceOnly) {
  const std::string config =
      scratch.write("ds.json", R"({"zero_optimization": {"contiguous_gradients": false}})");
  const Finished done = run_derail({"check", "--suite", "zero", "--config", config, "--runs", "3"});
  EXPECT_THAT(done.err, AllOf(HasSubstr("contiguous_gradients"), Not(HasSubstr("cannot change"))));
  EXPECT_THAT(done.out, HasSubstr("`derail conform deepspeed --config " + config + "`"));
  EXPECT_THAT(
      not_tested(passes({"check", "--suite", "checkpoint", "--config", config, "--runs", "3"})),
      Contains(HasSubstr("--config, since no suite that ran has an engine")));
}

TEST_F(Verdicts, CheckTakesGasInPlaceOfTheConfigs) {
  const auto digest = [&](const std::string& gas, Words words) {
    const std::string config =
        scratch.write("ds.json", R"({"gradient_accumulation_steps": )" + gas + "}");
    words.insert(words.begin(), {"check", "--suite", "zero", "--runs", "10", "--config", config});
    return passes(words)["digest"];
  };
  const Json of_three = digest("3", {});
  EXPECT_EQ(digest(R"("auto")", {"--gas", "3"}), of_three);
  EXPECT_EQ(digest("2", {"--gas", "3"}), of_three);
  EXPECT_NE(digest(R"("auto")", {}), digest("1", {}));
}

TEST_F(Verdicts, AFaultAtAnAddressThatCannotExistIsRefused) {
  const auto replay = [&](const std::string& address) {
    return Words{"replay", scenario_with(R"("faults": [{"effect": "kill", )" + address + "}]")};
  };
  for (const std::string task : {"rank0", "rank", "rank 01", "rank -1", "Pruner"}) {
    EXPECT_THAT(no_verdict(replay(R"("task": ")" + task + '"')),
                AllOf(HasSubstr("s.json: faults[0].task"), HasSubstr("rank N")))
        << task;
  }
  for (const std::string during : {"svae 20", "save20", "save 1 0", "micro-step 1"}) {
    EXPECT_THAT(no_verdict(replay(R"("during": ")" + during + '"')), HasSubstr("faults[0].during"))
        << during;
  }
  EXPECT_THAT(no_verdict({"replay", scenario_with(R"("faults": [{"effect": "sigterm"}])")}),
              HasSubstr("faults[0].effect"));
  EXPECT_EQ(passes(replay(R"("during": "save")"))["scenarios"][0]["notes"], Json::array());
  for (const char* idle :
       {R"("task": "rank 7")", R"("during": "save 20")", R"("path": "nowhere")"}) {
    EXPECT_THAT(passes(replay(idle))["scenarios"][0]["notes"].get<Words>(),
                ElementsAre(HasSubstr("never struck")));
  }
}

TEST_F(Verdicts, AScenarioWithNoOpsIsNoPass) {
  const std::string file = scratch.write(
      "s.json", R"({"derail_scenario": 1, "suite": "checkpoint", "workload": {"ops": []}})");
  EXPECT_THAT(no_verdict({"replay", file}), HasSubstr("nothing would be tested"));
}

TEST_F(Verdicts, AReplayThatEndsBeforeItsChecksSaysSo) {
  const std::string file = scratch.write("s.json", R"({"derail_scenario": 1, "suite": "zero",
      "workload": {"ops": "backward step"}, "faults": [{"effect": "kill"}]})");
  EXPECT_THAT(passes({"replay", file})["scenarios"][0]["notes"].get<Words>(),
              ElementsAre(HasSubstr("none of the zero suite's own invariants")));
}

TEST_F(Verdicts, ConformSaysWhatItCovered) {
  const Json result = passes(conform({"--runs", "1"}));
  EXPECT_EQ(result["covered"]["loops"], 1);
  EXPECT_THAT(not_tested(result),
              AllOf(Contains(AllOf(HasSubstr("Loops with"), HasSubstr("zero_grad-in-window"))),
                    Contains("Settings: rare.")));
  EXPECT_THAT(junit(), HasSubstr("<skipped"));
  EXPECT_THAT(run_derail(conform({"--runs", "1", "--out", scratch / "out"})).out,
              HasSubstr("0 of 1 setting"));
  EXPECT_THAT(not_tested(passes(conform({"--runs", "1", "--config", scratch.write("c", "{}")}))),
              Contains("--config, which Idle does not take."));
}

TEST_F(Verdicts, ConformKeepsToGas) {
  EXPECT_EQ(passes(conform({"--runs", "10", "--gas", "3"}))["covered"]["gas"], Json::array({3}));
  std::set<int> asked;
  std::istringstream requests(file_bytes(driver + ".requests"));
  for (std::string line; std::getline(requests, line);) {
    asked.insert(parse_json(line, "request").value("gas", 3));
  }
  EXPECT_THAT(asked, ElementsAre(3));
}

TEST_F(Verdicts, AFrameworkThatRefusesEverythingIsNoPass) {
  scratch.write("idle.sh.refuses", "");
  EXPECT_THAT(no_verdict(conform({"--runs", "3"})), HasSubstr("ran no loop to its end"));
  const Finished loop =
      run_derail({"loop", "--against", driver, "--python", "sh", "backward step"});
  EXPECT_EQ(loop.status, 2);
  EXPECT_THAT(loop.out, HasSubstr("refused the config at every stage"));
}

TEST_F(Verdicts, ALoopWithNoStepComparesNothing) {
  const Finished loop = run_derail({"loop", "--against", driver, "--python", "sh", "backward"});
  EXPECT_EQ(loop.status, 2);
  EXPECT_THAT(loop.out, HasSubstr("no update to compare"));
}

TEST_F(Verdicts, AnInterruptedConformIsNoPass) {
  scratch.write("idle.sh.stalls", "");
  Words words = with_reports(conform({"--hang-after", "10m"}));
  words.insert(words.begin(), build_path("derail"));
  Program program(words);
  while (!std::filesystem::exists(driver + ".stalled")) {
    ASSERT_EQ(program.out_so_far(), "");
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  ::kill(program.pid(), SIGINT);
  EXPECT_THAT(no_verdict(program.wait()), HasSubstr("interrupted"));
}

}  // namespace
}  // namespace derail::testing
