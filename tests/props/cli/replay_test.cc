#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>

#include "model/text/json.h"
#include "tests/support/paths.h"
#include "tests/support/program.h"

namespace derail::testing {
namespace {

using ::testing::HasSubstr;

/// The verdict on each file of a folder of fixtures/scenarios.
Json replay_folder(const std::string& folder, int status) {
  std::vector<std::string> arguments = {"replay", "--json"};
  for (const auto& entry :
       std::filesystem::directory_iterator(source_path("fixtures/scenarios/" + folder))) {
    arguments.push_back(entry.path());
  }
  const Finished finished = run_derail(arguments);
  EXPECT_EQ(finished.status, status) << finished.out << finished.err;
  return parse_json(finished.out, "stdout")["scenarios"];
}

TEST(Replay, RegressionsAndExamplesPassWithNoNote) {
  for (const char* folder : {"regressions", "examples"}) {
    for (const Json& verdict : replay_folder(folder, 0)) {
      EXPECT_EQ(verdict["notes"], Json::array()) << verdict["file"];
    }
  }
}

TEST(Replay, FilesOfTheFirstReleaseStillDoAsTheyDid) {
  const Json zoo = replay_folder("version-1/zoo", 1);
  EXPECT_EQ(zoo.size(), 41);
  for (const Json& verdict : zoo) {
    const Json file = read_json_file(verdict["file"]);
    EXPECT_EQ(file["derail_scenario"], 1);
    EXPECT_EQ(verdict["invariant"], file["found"]) << verdict["file"];
  }
  EXPECT_EQ(replay_folder("version-1/regressions", 0).size(), 22);
  EXPECT_EQ(replay_folder("version-1/examples", 0).size(), 1);
}

Finished replay_with(const std::string& keys, int version = 2) {
  const Scratch scratch;
  return run_derail(
      {"replay", scratch.write("s.json", "{\"derail_scenario\": " + std::to_string(version) +
                                             R"(, "suite": "checkpoint",
                                             "workload": {"ops": ["save 10"]}, )" +
                                             keys + "}")});
}

TEST(Replay, AStaleFileFailsUnlessItIsOfVersionOneOrASearchWroteIt) {
  const std::string idle_fault = R"("faults": [{"during": "save 20", "effect": "eio"}])";
  for (const std::string& keys : {idle_fault, std::string(R"("holds": [{"during": "save 20"}])"),
                                  std::string(R"("reaches": ["commit: saving a step again"])")}) {
    const Finished stale = replay_with(keys);
    EXPECT_EQ(stale.status, 1) << keys;
    EXPECT_THAT(stale.out, HasSubstr("FAILED to do what it describes"));
  }
  EXPECT_EQ(replay_with(idle_fault, 1).status, 0);
  EXPECT_EQ(replay_with(idle_fault + R"(, "found": "no-crash")").status, 0);
}

TEST(Replay, AFileThatNamesAProbeOfAnEarlierReleaseRunsWithANote) {
  const Finished old = replay_with(R"("reaches": ["survey: the directory changed meanwhile"])");
  EXPECT_EQ(old.status, 0) << old.err;
  EXPECT_THAT(old.out, HasSubstr("survey: the directory changed meanwhile"));
}

TEST(Replay, RefusesAProbeOrAnAddressThatCannotExist) {
  for (const auto& [keys, message] : std::vector<std::pair<std::string, std::string>>{
           {R"("reaches": ["commit: saving a step agian"])", "did you mean \"commit: saving a"},
           {R"("holds": [{"task": "pruner of rank0"}])", "holds[0].task: the checkpoint suite has"},
           {R"("holds": [{"task": "pruner", "until": {"during": "svae"}}])", "until.during"},
           {R"("choices": [{"task": "x", "choice": "key_fails", "value": true}])",
            "choices[0].task"}}) {
    const Finished refused = replay_with(keys);
    EXPECT_EQ(refused.status, 2) << keys;
    EXPECT_THAT(refused.err, HasSubstr(message));
  }
}

}  // namespace
}  // namespace derail::testing
