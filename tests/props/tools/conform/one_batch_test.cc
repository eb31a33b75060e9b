#include "props/tools/conform/one_batch.h"

#include <fmt/format.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "model/env/error.h"

namespace derail::props::conform {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

const Loop kAccumulating{2, true, parse_ops("backward step", 4)};

TEST(ConformOneBatch, BothFormsTakeTheSameSamples) {
  const Loop loop{1, true, parse_ops("backward backward step backward step backward")};
  EXPECT_THAT(in_micro_batches(loop).batches,
              ElementsAre(Batch{0, {0}}, Batch{0, {1}}, Batch{1, {0}}, Batch{5, {0}}));
  const Training whole = in_whole_batches(loop);
  EXPECT_THAT(whole.batches, ElementsAre(Batch{0, {0, 1}}, Batch{1, {0}}));
  EXPECT_EQ(describe({whole.loop}, true), "gas 1: backward step backward step");
}

/// Each rank's weights after the two updates, which come at `first_op` and at twice as many ops.
Trained trained(int first_op, const std::vector<std::pair<std::string, std::string>>& ranks) {
  std::vector<Json> replies;
  replies.reserve(ranks.size());
  std::vector<JsonView> views;
  for (const auto& [first, second] : ranks) {
    const std::string text =
        fmt::format(R"({{"readings": [{{"op": {}, "weights": {}}}, {{"op": {}, "weights": {}}}]}})",
                    first_op, first, (2 * first_op) + 1, second);
    views.emplace_back(replies.emplace_back(parse_json(text, "reply")), "reply");
  }
  return read_trained(views, kAccumulating);
}

/// Rank 0 is right, and rank 1 is until its second update.
std::string verdict_on(const std::string& weights) {
  const std::pair<std::string, std::string> right = {"[[3, 4], [0], [0]]", "[[60, 80], [1], [0]]"};
  const Trained parts = trained(3, {right, {right.first, weights}});
  return describe(compare_training(kAccumulating, parts, trained(1, {right, right})),
                  Probe::optimizer);
}

TEST(ConformOneBatch, HoldsEachParameterOfEachRankToItsOwnMove) {
  EXPECT_EQ(verdict_on("[[61, 80], [1], [0]]"), "the weights of one batch");
  EXPECT_EQ(verdict_on("[[63, 80], [1], [0]]"), "after op 7 a parameter is 3% off");
  EXPECT_EQ(verdict_on("[[60, 80], [0.5], [0]]"), "after op 7 a parameter is 50% off");
  EXPECT_EQ(verdict_on("[[60, 80], [1], [0.001]]"), "after op 7 a parameter is 100% off");
  EXPECT_EQ(verdict_on("[[60, null], [1], [0]]"), "after op 7 a parameter is not finite");
}

TEST(ConformOneBatch, AReplyThatBreaksTheProtocolIsAnErrorAndNoFinding) {
  EXPECT_THAT([] { verdict_on("[[60], [1], [0]]"); },
              ThrowsMessage<UsageError>(HasSubstr("sizes")));
  EXPECT_THAT([] { compare_training(kAccumulating, {}, trained(1, {{"[[1]]", "[[2]]"}})); },
              ThrowsMessage<UsageError>(HasSubstr("no reading")));
}

TEST(ConformOneBatch, AReferenceThatShowsNothingIsNeitherAPassNorAFault) {
  const auto why = [](const Trained& whole) {
    const std::optional<Outcome> refusal = unfit_as_reference(kAccumulating, whole);
    return refusal && refusal->refused() ? refusal->message : "";
  };
  EXPECT_EQ(why(trained(1, {{"[[0]]", "[[1e-9]]"}})), "");
  EXPECT_THAT(why(trained(1, {{"[[0]]", "[[0]]"}})), HasSubstr("no weight moves"));
  EXPECT_THAT(why(trained(1, {{"[[1]]", "[[null]]"}})), HasSubstr("not finite"));
  EXPECT_THAT(why({.outcome = {.ending = Outcome::Ending::hung, .message = "no answer"}}),
              HasSubstr("no answer"));
  // Without an op it would stand for longer loops too.
  EXPECT_EQ(unfit_as_reference(kAccumulating, {}).value_or(Outcome{}).refused_op, 7);
}

}  // namespace
}  // namespace derail::props::conform
