#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "props/tools/run/checks/outputs/final_model.h"
#include "props/tools/run/checks/resume/left_tensors.h"
#include "props/tools/run/checks/whole_parameters.h"
#include "tests/props/tools/run/made_up_job.h"
#include "tests/props/tools/run/made_up_run.h"

namespace derail::props::job {
namespace {

using sim::job::SavedFile;
using sim::job::SavedTensor;
using ::testing::HasSubstr;

SavedFile file_with(std::string path, std::int64_t after_update, std::vector<SavedTensor> tensors) {
  return {{.path = std::move(path), .job = 1, .after_update = after_update},
          std::make_shared<sim::job::FileContents>(std::move(tensors))};
}

/// Of a job that trains "body.weight" and "head.weight", in shards.
class FinalModel : public ::testing::Test {
 protected:
  FinalModel() {
    for (RankLog& rank : log_.ranks)
      rank.gradients.names = {{"a", "body.weight"}, {"b", "head.weight"}};
    log_.ranks[0].gradients.backwards[0].weights["b"].is_whole = false;
    const WholeModel whole(log_.ranks);
    body_ = whole.parameters().at(0);
    head_ = whole.parameters().at(1);
  }

  static SavedTensor tensor(std::string key, const Sketch& values) {
    return {.key = std::move(key), .sketch = values};
  }
  SavedTensor body() const { return tensor("body.weight", body_.last); }
  SavedTensor head() const { return tensor("head.weight", head_.last); }

  std::string verdict_on(std::vector<SavedFile> files) {
    log_.saved = std::move(files);
    for (SavedFile& file : log_.saved) file.written.place.function = "main > save_pretrained";
    const FinalModelVerdict verdict = judge_final_model(log_, {});
    if (verdict.findings.empty()) return verdict.files.empty() ? "no model" : "held";
    return std::string(verdict.findings[0].cause->invariant.name) + ": " + verdict.findings[0].text;
  }
  std::string verdict_on_model(std::vector<SavedTensor> tensors) {
    return verdict_on({file_with("/model", 4, std::move(tensors))});
  }

  JobLog log_{.ranks = MadeUpJob().logs()};
  WholeParameter body_, head_;
};

TEST_F(FinalModel, MayHaveItsParametersUnderOtherNamesOrInShards) {
  EXPECT_EQ(verdict_on_model({body(), head()}), "held");
  EXPECT_EQ(verdict_on_model({tensor("0", head_.last), tensor("1", body_.last)}), "held");
  log_.ranks[0].gradients.buffers = {"weight"};
  EXPECT_EQ(verdict_on_model({body(), tensor("1.weight", head_.last)}), "held");
  EXPECT_EQ(verdict_on({file_with("/part-1", 4, {body()}), file_with("/part-2", 4, {head()})}),
            "held");
}

TEST_F(FinalModel, MayHaveTwoParametersWithTheSameValuesUnderOtherNames) {
  for (RankLog& rank : log_.ranks) {
    for (Application& step : rank.gradients.applications) step.weights["b"] = step.weights["a"];
  }
  EXPECT_EQ(verdict_on_model({tensor("0", body_.last), tensor("1", body_.last)}), "held");
}

// As in open_clip, whose text tower's names are the ends of its image tower's.
TEST_F(FinalModel, MayHaveAParameterWhoseNameEndsAsAnothersDoes) {
  for (RankLog& rank : log_.ranks) {
    rank.gradients.names = {{"a", "block.weight"}, {"b", "task.visual.block.weight"}};
  }
  EXPECT_EQ(verdict_on_model({tensor("state.block.weight", body_.last),
                              tensor("state.visual.block.weight", head_.last)}),
            "held");
}

TEST_F(FinalModel, LacksAParameterUnlessItIsASubmoduleAlone) {
  EXPECT_THAT(verdict_on_model({body()}), HasSubstr("trained parameters: head.weight"));
  EXPECT_THAT(verdict_on_model({body(), tensor("optimizer.state.0.exp_avg", head_.last)}),
              HasSubstr("saved-model-incomplete"));
  EXPECT_THAT(verdict_on({file_with("/model", 4, {body()}), file_with("/early", 3, {head()})}),
              HasSubstr("saved-model-incomplete"));
  EXPECT_EQ(verdict_on_model({tensor("weight", body_.last)}), "held");
}

TEST_F(FinalModel, HasNoEmptyTensorAndNoSingleShard) {
  EXPECT_THAT(verdict_on_model({body(), tensor("head.weight", {})}), HasSubstr("empty tensors"));
  const SavedTensor half = tensor("head.weight", {.size = 32});
  EXPECT_THAT(verdict_on_model({body(), half}), HasSubstr("one rank's part of head.weight"));
  EXPECT_EQ(verdict_on({file_with("/rank-0", 4, {body(), half}), file_with("/rank-1", 4, {half})}),
            "held");
}

TEST_F(FinalModel, HasFirstWeightsOnlyInACopy) {
  EXPECT_THAT(verdict_on_model({body(), tensor("head.weight", head_.first)}),
              HasSubstr("saved-model-untrained"));
  EXPECT_EQ(verdict_on_model({body(), head(), tensor("old.head.weight", head_.first)}), "held");
  EXPECT_EQ(verdict_on_model({body(), tensor("ema.head.weight", head_.first)}), "held");
}

TEST_F(FinalModel, IsNotAFileThatOnlyHasAParametersSize) {
  EXPECT_EQ(verdict_on_model({tensor("predictions", {.size = 64})}), "no model");
}

class LeftTensors : public ::testing::Test {
 protected:
  LeftTensors() {
    reference_.uninterrupted.ranks[0].setup.shapes = {{4, 8}, {4}};
    reference_.uninterrupted.saved =
        reference_.files_of_other_run = {file_with("/ckpt-4", 4, {matrix("old")}),
                                         file_with("/ckpt-6", 6, {matrix("new"), losses("all")}),
                                         file_with("/best", 2, {matrix("best")})};
  }
  static SavedTensor matrix(std::string digest) { return {"w", {8, 4}, true, std::move(digest)}; }
  static SavedTensor losses(std::string digest) { return {"losses", {4}, true, std::move(digest)}; }

  std::string story_if_left(std::vector<SavedFile> files) const {
    std::vector<PlayedJob> jobs(2, {.start = ResumePoint{0, {0, 0}}});
    jobs[1].log.is_read = true;
    jobs[1].log.saved = std::move(files);
    const auto found = find_other_tensors(reference_, jobs);
    return found ? found->text + found->advice : "";
  }

  Reference reference_ = made_up_reference();
};

TEST_F(LeftTensors, OlderSavesAndLogsMayDiffer) {
  EXPECT_EQ(story_if_left({file_with("/ckpt-7", 6, {matrix("new"), losses("some")}),
                           file_with("/best", 2, {matrix("best")})}),
            "");
}

TEST_F(LeftTensors, TheBestModelMustBeThereAndTheSame) {
  const SavedFile last = file_with("/ckpt-6", 6, {matrix("new")});
  EXPECT_THAT(story_if_left({last}), HasSubstr("no such file"));
  const std::vector<SavedFile> worse = {last, file_with("/best", 6, {matrix("new")})};
  EXPECT_THAT(story_if_left(worse), HasSubstr("the best metric"));
  // Unless two uninterrupted runs do not agree on it either.
  reference_.files_of_other_run = worse;
  EXPECT_EQ(story_if_left(worse), "");
}

}  // namespace
}  // namespace derail::props::job
