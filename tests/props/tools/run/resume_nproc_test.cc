#include <fmt/format.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <random>

#include "props/tools/run/checks/resume_nproc/rest_of_epoch.h"
#include "props/tools/run/checks/resume_nproc/saved_state.h"

namespace derail::props::job {
namespace {

using ::testing::HasSubstr;

/// A job of three epochs that splits one shuffled order among its ranks.
struct ElasticLoop {
  int samples = 32, ranks = 2, batch = 4;
  bool drops_last = false, has_loader = true, augments = false;

  int global_batch() const { return ranks * batch; }

  std::vector<GlobalBatch> from(int first_epoch, int position) const {
    std::vector<GlobalBatch> batches;
    for (int epoch = first_epoch; epoch < 3; ++epoch, position = 0) {
      std::vector<int> order(samples);
      std::iota(order.begin(), order.end(), 0);
      std::ranges::shuffle(order, std::mt19937(epoch));
      std::vector<int> rest(order.begin() + std::min(position, samples), order.end());
      for (int i = 0; rest.size() % ranks != 0; ++i) rest.push_back(order[i]);
      if (drops_last) rest.resize(rest.size() - rest.size() % global_batch());
      for (std::size_t i = 0; i < rest.size(); ++i) {
        if (i % global_batch() == 0) batches.push_back({.is_in_whole_pass = has_loader});
        if (has_loader) batches.back().loader = {.pass = epoch + 1};
        batches.back().rows.push_back(fmt::format("row {} {}", rest[i], augments ? ranks : 0));
        batches.back().indexes.push_back(std::to_string(rest[i]));
      }
    }
    return batches;
  }
};

std::string story_of(const EpochComparison& comparison) {
  return comparison.finding ? comparison.finding->text : "";
}

TEST(RestOfEpoch, PaddingAndADroppedBatchAreNoFindings) {
  std::mt19937 random(1);
  const auto draw = [&](int least, int most) {
    return std::uniform_int_distribution(least, most)(random);
  };
  std::int64_t followed = 0;
  for (int round = 0; round < 3000; ++round) {
    const ElasticLoop before{draw(24, 70),    draw(1, 4),     draw(1, 3),
                             draw(0, 1) == 1, draw(0, 3) > 0, draw(0, 3) == 0};
    ElasticLoop after = before;
    after.ranks = draw(1, 6);
    after.batch = draw(1, 4);
    const std::vector<GlobalBatch> uninterrupted = before.from(0, 0);
    const int in_epoch = static_cast<int>(uninterrupted.size()) / 3;
    const int saved = draw(1, 2 * in_epoch);
    const EpochComparison comparison = compare_rest_of_epoch(
        uninterrupted, saved,
        after.from(saved / in_epoch, saved % in_epoch * before.global_batch()));
    ASSERT_EQ(story_of(comparison), "") << "round " << round;
    followed += comparison.samples;
  }
  EXPECT_GT(followed, 30'000);
}

TEST(RestOfEpoch, APositionInBatchesRepeatsOrSkipsSamples) {
  for (const bool has_loader : {true, false}) {
    const ElasticLoop two{.samples = 64, .has_loader = has_loader, .augments = has_loader};
    const auto resumed_on = [&](int ranks, int epoch) {
      ElasticLoop other = two;
      other.ranks = ranks;
      return story_of(compare_rest_of_epoch(two.from(0, 0), 8 * epoch + 2,
                                            other.from(epoch, 2 * other.global_batch())));
    };
    EXPECT_EQ(resumed_on(2, 0), "");
    EXPECT_THAT(resumed_on(1, 0), HasSubstr("48 samples left, but the restart's update 1 has 4"));
    EXPECT_THAT(resumed_on(4, 0), HasSubstr("that the epoch has had already"));
    EXPECT_THAT(resumed_on(4, 2), HasSubstr("skips those of the next 2 updates"));
  }
}

TEST(RestOfEpoch, RowsThatTheDataHaveTwiceMayComeTwice) {
  std::vector<GlobalBatch> uninterrupted = ElasticLoop().from(0, 0);
  std::vector<GlobalBatch> restart = ElasticLoop{.ranks = 1}.from(0, 24);
  uninterrupted[3].rows[0] = restart[0].rows[0] = uninterrupted[0].rows[0];
  EXPECT_EQ(story_of(compare_rest_of_epoch(uninterrupted, 3, restart)), "");
}

TEST(RestOfEpoch, OnlyAJobThatCountsItsStepsMayEndInMidEpoch) {
  std::vector<GlobalBatch> uninterrupted = ElasticLoop{.samples = 64}.from(0, 0);
  uninterrupted.resize(8);
  std::vector<GlobalBatch> restart = ElasticLoop{.samples = 64, .ranks = 1}.from(0, 16);
  restart.resize(6);
  EXPECT_EQ(story_of(compare_rest_of_epoch(uninterrupted, 2, restart)), "");
  restart.resize(5);
  EXPECT_THAT(story_of(compare_rest_of_epoch(uninterrupted, 2, restart)), HasSubstr("without 28"));
}

TEST(RestOfEpoch, SamplesThatCannotBeMatchedAreNotCalledTested) {
  const ElasticLoop two{.has_loader = false, .augments = true};
  const ElasticLoop one{.ranks = 1, .has_loader = false, .augments = true};
  EXPECT_THAT(compare_rest_of_epoch(two.from(0, 0), 1, one.from(0, 0)).obstacle,
              HasSubstr("cannot be matched"));
}

/// One parameter of 8 elements, in a shard for each rank, from the weights after `from` updates.
sim::job::JobLog sharded_job(int ranks, int from) {
  sim::job::JobLog job;
  for (int rank = 0; rank < ranks; ++rank) {
    auto& steps = job.ranks.emplace_back().gradients.applications;
    for (int done = from; done < 6; ++done) {
      sim::job::Sketch shard{.size = 8};
      for (int i = rank * 8 / ranks; i < (rank + 1) * 8 / ranks; ++i) {
        shard.known.set(i);
        shard.values[i] = static_cast<float>(1 + i + 10 * done);
      }
      steps.push_back(
          {.update = done - from + 1,
           .states = {{"fc", {{sim::job::kOptimizedWeights, shard}, {"exp_avg", shard}}}}});
    }
  }
  return job;
}

std::string verdict_on(const sim::job::JobLog& restart) {
  const auto found = compare_states(sharded_job(2, 0), 3, restart).finding;
  return found ? fmt::format("{}: {}", found->cause->invariant.name, found->text) : "";
}

TEST(SavedState, EachRankMustHaveItsPartOfTheWeightsAndTheOptimizer) {
  EXPECT_EQ(verdict_on(sharded_job(1, 3)), "");
  EXPECT_EQ(verdict_on(sharded_job(4, 3)), "");
  EXPECT_THAT(verdict_on(sharded_job(4, 0)), HasSubstr("trains from the beginning"));
  EXPECT_THAT(verdict_on(sharded_job(4, 2)), HasSubstr("the weights after update 2"));

  sim::job::JobLog restart = sharded_job(4, 3);
  sim::job::ParameterState& last = restart.ranks[3].gradients.applications[0].states["fc"];
  last["exp_avg"].values[7] *= 1.001F;
  EXPECT_THAT(verdict_on(restart), HasSubstr("on rank 3 the optimizer has another exp_avg for fc"));
  last.erase("exp_avg");
  EXPECT_THAT(verdict_on(restart), HasSubstr("on rank 3 the optimizer has no exp_avg for fc"));
  last[sim::job::kOptimizedWeights].values[7] *= 1.001F;
  EXPECT_THAT(verdict_on(restart), HasSubstr("resume-weights-differ: on rank 3"));
}

TEST(SavedState, AParameterOfAnotherSizeIsNotCalledCompared) {
  sim::job::JobLog restart = sharded_job(1, 3);
  for (auto& [key, sketch] : restart.ranks[0].gradients.applications[0].states["fc"])
    sketch.size = 9;
  const StateComparison comparison = compare_states(sharded_job(2, 0), 3, restart);
  EXPECT_FALSE(comparison.resumes_after);
  EXPECT_THAT(comparison.not_compared, ::testing::ElementsAre("fc"));
}

}  // namespace
}  // namespace derail::props::job
