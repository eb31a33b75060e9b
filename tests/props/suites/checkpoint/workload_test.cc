#include "props/suites/checkpoint/workload.h"

#include <gmock/gmock.h>

#include "props/harness/execute.h"
#include "props/suites/checkpoint/suite.h"
#include "tests/support/fuzz.h"

namespace derail::props::checkpoint {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

Workload read(std::string_view text) {
  const Json document = parse_json(text, "test.json");
  return read_workload({document, "test.json"});
}

constexpr std::string_view kSample =
    R"({"ranks":2,"model_dir":"run[1]","keep_checkpoint_max":1,"exporter_type":"best",)"
    R"("others":{"../run1":"model_dir","model.ckpt-best":"checkpoint"},)"
    R"("ops":["save 10","evaluator eval 10 auc=nan loss=-inf torn","reader restore","throw"]})";

TEST(CheckpointWorkload, ReadsBackAsWritten) {
  EXPECT_EQ(dump_json(to_json(read(kSample))), kSample);
}

TEST(CheckpointWorkload, NamesThePlaceAndTheCauseOfAMistake) {
  const std::vector<std::pair<std::string, std::string>> mistakes = {
      {R"({"ops": ["save 1", "svae 2"]})", R"(ops[1]: unknown op "svae")"},
      {R"({"ops": [""]})", "unknown op"},
      {R"({"ops": ["save"]})", "save needs a step"},
      {R"({"ops": ["save -1"]})", "save needs a step"},
      {R"({"ops": ["prune 3"]})", R"(unexpected "3" after prune)"},
      {R"({"ops": ["eval 1"]})", "eval needs a result"},
      {R"({"ops": ["eval 1 auc=high"]})", R"(not "auc=high")"},
      {R"({"ops": ["eval 1 auc=1 torn"]})", R"(not "torn")"},
      {R"({"ops": ["eval 1 auc=1 auc=2"]})", "auc is given twice"},
      {R"({"ops": ["reader save 1"]})", "save is not something that the reader does"},
      {R"({"ops": [], "keep_checkpoints_max": 1})", "keep_checkpoint_max"},
      {R"({"ops": [], "model_dir": "a/../b"})", "model_dir: expected a path"},
      {R"({"ops": [], "others": {"a/b": "file"}})", "expected a name in model_dir"},
      {R"({"ops": [], "others": {"model.ckpt-1": "checkpoint"}})", "the manager's own"},
      {R"({"ops": [], "others": {"../run": "file"}})", "the manager's own"},
  };
  for (const auto& mistake : mistakes) {
    EXPECT_THAT([&] { read(mistake.first); }, ThrowsMessage<UsageError>(HasSubstr(mistake.second)));
  }
}

TEST(CheckpointWorkload, ADamagedOneIsRefusedOrHolds) {
  int ran = 0;
  for (const std::string& text : testing::mutations(std::string(kSample), 400)) {
    try {
      const Scenario scenario{.suite = "checkpoint", .workload = parse_json(text, "test.json")};
      EXPECT_FALSE(execute(checkpoint_suite(), scenario).violation) << text;
      ++ran;
    } catch (const UsageError&) {
      // Any other exception fails the test.
    }
  }
  EXPECT_GT(ran, 0);
}

}  // namespace
}  // namespace derail::props::checkpoint
