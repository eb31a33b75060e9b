#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <regex>
#include <set>
#include <thread>

#include "model/text/json.h"
#include "tests/support/paths.h"
#include "tests/support/program.h"

namespace derail::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::IsEmpty;

Json json_of(std::vector<std::string> arguments, int status = 0) {
  arguments.emplace_back("--json");
  const Finished finished = run_derail(arguments);
  EXPECT_EQ(finished.status, status) << finished.out << finished.err;
  return parse_json(finished.out, "stdout");
}

std::vector<std::string> with_scenarios(std::vector<std::string> arguments, const char* folder) {
  for (const auto& entry : std::filesystem::recursive_directory_iterator(source_path(folder))) {
    if (entry.is_regular_file()) arguments.push_back(entry.path());
  }
  return arguments;
}

/// The manual lists each excuse, with the most runs in 1,000 that may need it.
void expect_excuses_within_their_shares(const Json& result) {
  const std::string manual = file_bytes(source_path("docs/excuses.md"));
  const std::regex row(R"(\n\| `([a-z-]+)` \| (\d+) \|)");
  Json unlisted = result["excuses"];
  for (std::sregex_iterator match(manual.begin(), manual.end(), row), end; match != end; ++match) {
    const std::string name = (*match)[1];
    ASSERT_EQ(unlisted.erase(name), 1) << name;
    EXPECT_LE(1000 * result["excuses"][name].get<double>() / result["runs"].get<double>(),
              std::stoi((*match)[2]))
        << name;
  }
  EXPECT_THAT(unlisted, IsEmpty());
}

TEST(Check, ReferenceHoldsAndEveryInvariantAndProbeIsReached) {
  const Scratch scratch;
  const Json result = json_of({"check", "--runs", "6000", "--out", scratch.path()});
  EXPECT_EQ(result["violations"], Json::array());
  EXPECT_EQ(result["suites"].size(), 4);
  EXPECT_EQ(result["storage"].size(), 3);
  expect_excuses_within_their_shares(result);
  for (const auto& invariant : result["invariants"].items()) {
    EXPECT_GT(invariant.value().get<int>(), 0) << invariant.key();
  }
  EXPECT_THAT(result["probes"], ::testing::Not(IsEmpty()));
  // A corner takes a longer search than this, so each has a scenario that must reach it.
  std::set<std::string> in_regressions;
  for (const std::string& file : with_scenarios({}, "fixtures/scenarios/regressions")) {
    in_regressions.merge(read_json_file(file)["reaches"].get<std::set<std::string>>());
  }
  for (const auto& probe : result["probes"].items()) {
    EXPECT_TRUE(probe.key().starts_with("corner: ") ? in_regressions.contains(probe.key())
                                                    : probe.value() > 0)
        << probe.key();
  }
}

TEST(Check, AnExhaustiveSearchOfTwoJobsCompletesOnEveryStorage) {
  const Json result = json_of({"check", "--suite", "checkpoint", "--strategy", "exhaustive",
                               "--bound", "0", "--detours", "1"});
  EXPECT_EQ(result["exhaustive"]["complete"], true);
  EXPECT_EQ(result["exhaustive"]["two_jobs"]["scenarios"], 21);
  EXPECT_GT(result["exhaustive"]["two_jobs"]["reduced"], 0);
  EXPECT_EQ(result["storage"].size(), 3);
  for (const char* fault : {"kill", "power_loss", "lands_later"}) {
    EXPECT_GT(result["faults"][fault], 0) << fault;
  }
}

TEST(Check, DigestDependsOnTheSeedAndNotOnJobs) {
  const auto digest = [](const char* seed, const char* jobs) {
    return json_of({"check", "--runs", "100", "--seed", seed, "--jobs", jobs})["digest"];
  };
  const Json first = digest("5", "1");
  EXPECT_EQ(digest("5", "2"), first);
  EXPECT_NE(digest("6", "2"), first);
}

TEST(Check, AGuidedSearchMutatesAndDoesNotDependOnJobs) {
  const auto search = [](const char* strategy, const char* jobs) {
    return json_of({"check", "--suite", "checkpoint", "--runs", "1500", "--strategy", strategy,
                    "--jobs", jobs});
  };
  const Json guided = search("guided", "2");
  EXPECT_GT(guided["guided"]["scenarios_kept"], 100);
  EXPECT_EQ(search("guided", "3")["digest"], guided["digest"]);
  EXPECT_NE(search("mixed", "2")["digest"], guided["digest"]);
}

TEST(Check, FindingIsShrunkWrittenAndFailsAgain) {
  const Scratch scratch;
  const std::string bug = json_of({"zoo", "--list"})["bugs"][0]["name"];
  const std::string other_file = scratch.write("it's/each-micro-batch-counts-once.json", "mine");
  const Json found = json_of({"check", "--suite", "zero", "--bug", bug, "--runs", "100", "--out",
                              scratch / "it's", "--junit", scratch / "junit.xml"},
                             1)["violations"][0];
  EXPECT_LE(found["story"].size(), 10);
  EXPECT_EQ(file_bytes(other_file), "mine");
  EXPECT_THAT(file_bytes(scratch / "junit.xml"), HasSubstr("<failure"));
  const Json replayed = json_of({"replay", found["file"]}, 1)["scenarios"][0];
  EXPECT_EQ(replayed["story"], found["story"]);
  EXPECT_EQ(replayed["notes"], Json::array());
}

TEST(Check, InterruptPrintsTheSummaryAndLeavesNoProcess) {
  const Scratch scratch;
  Program program({build_path("derail"), "check", "--time", "10m", "--jobs", "2", "--json",
                   "--junit", scratch / "junit.xml"});
  const std::string pid = std::to_string(program.pid());
  const std::string children = "/proc/" + pid + "/task/" + pid + "/children";
  while (std::ifstream(children).peek() == EOF) {
    ASSERT_EQ(program.out_so_far(), "");
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  ::kill(-program.pid(), SIGINT);
  const Finished finished = program.wait();
  EXPECT_EQ(finished.status, 2);
  EXPECT_EQ(parse_json(finished.out, "stdout")["interrupted"], true);
  EXPECT_THAT(file_bytes(scratch / "junit.xml"), HasSubstr("<error"));
  EXPECT_NE(::kill(-program.pid(), 0), 0);
}

TEST(Check, BadUsageNamesTheCause) {
  const auto error = [](std::vector<std::string> arguments) {
    return json_of(std::move(arguments), 2)["error"].get<std::string>();
  };
  EXPECT_THAT(error({"chek"}), HasSubstr("did you mean \"check\""));
  EXPECT_THAT(error({"check", "--runs", "0"}), HasSubstr("--runs: expected a whole number"));
  EXPECT_THAT(error({"check", "--time", "soon"}), HasSubstr("--time"));
  EXPECT_THAT(error({"check", "--bug", "nothing"}), HasSubstr("unknown bug"));
  EXPECT_THAT(error({"check", "--config", "{}"}), HasSubstr("{}: No such file"));
  EXPECT_THAT(error({"replay", "[a,b]"}), HasSubstr("[a,b]: No such file"));
  const Scratch scratch;
  const std::string file = scratch.write(
      "s.json", R"({"derail_scenario": 1, "suite": "zero", "workload": {"ops": "step stpe"}})");
  EXPECT_THAT(error({"replay", file}), HasSubstr("s.json: workload.ops"));
}

TEST(Replay, EveryKeptScenarioPassesOnTheReference) {
  const Json result = json_of(with_scenarios({"replay", "--no-bug"}, "fixtures/scenarios"));
  EXPECT_GT(result["scenarios"].size(), 41);
  EXPECT_EQ(result["violations"], Json::array());
}

TEST(Replay, ExpectedOutcomeDecidesTheStatus) {
  const Scratch scratch;
  const std::string file = scratch.write("s.json", R"({"derail_scenario": 1, "suite": "zero",
    "expect": {"violates": "each-micro-batch-counts-once"},
    "workload": {"ops": "backward zero_grad step backward step",
                 "config": {"gradient_accumulation_steps": 2}}})");
  const std::string bug = json_of({"zoo", "--list"})["bugs"][0]["name"];
  EXPECT_EQ(json_of({"replay", file, "--bug", bug}, 0)["violations"].size(), 1);
  EXPECT_EQ(json_of({"replay", file}, 1)["scenarios"][0]["passed"], false);
}

TEST(Zoo, EachBugHasAScenarioInWhichItsInvariantFails) {
  const Json bugs = json_of({"zoo", "--list"})["bugs"];
  ASSERT_EQ(bugs.size(), 41);
  std::vector<std::string> arguments = {"replay"};
  for (const Json& bug : bugs) {
    arguments.push_back(
        source_path("fixtures/scenarios/zoo/" + bug["name"].get<std::string>() + ".json"));
  }
  const Json scenarios = json_of(arguments, 1)["scenarios"];
  for (std::size_t i = 0; i < bugs.size(); ++i) {
    EXPECT_EQ(scenarios.at(i)["invariant"], bugs[i]["invariant"]) << bugs[i]["name"];
  }
}

TEST(Zoo, SearchCatchesEveryBug) {
  const Json bugs = json_of({"zoo"})["bugs"];
  EXPECT_EQ(bugs.size(), 41);
  for (const Json& bug : bugs) EXPECT_EQ(bug["caught"], true) << bug["name"];
}

}  // namespace
}  // namespace derail::testing
