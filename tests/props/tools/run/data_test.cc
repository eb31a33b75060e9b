#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <random>

#include "props/tools/run/checks/data/repeats.h"

namespace derail::props::job {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

/// Three epochs under a sampler that pads, or drops, as DistributedSampler does.
struct MadeUpLoader {
  int size = 24;
  int ranks = 2;
  bool drops_last = false;
  bool is_stream = false;
  /// The seed of a rank's shuffle in an epoch.
  std::function<int(int epoch, int rank)> seed = [](int epoch, int) { return epoch; };

  std::vector<sim::job::RankLog> logs() const {
    std::vector<sim::job::RankLog> logs(ranks);
    const int share = (size + (drops_last ? 0 : ranks - 1)) / ranks;
    for (int number = 0; number < 3 * ranks; ++number) {
      const int rank = number % ranks;
      std::vector<int> order(size);
      std::iota(order.begin(), order.end(), 0);
      std::ranges::shuffle(order, std::mt19937(seed(number / ranks, rank)));
      LoaderPass& pass = logs[rank].loaders.passes[number];
      pass = {.facts = {.is_stream = is_stream, .shuffles = true},
              .size = is_stream ? 0 : size,
              .splits = !is_stream,
              .is_trained_on = true,
              .has_ended = true};
      for (int i = 0; i < share; ++i) {
        const Samples sample = {std::to_string(order[(i * ranks + rank) % size])};
        pass.batches.push_back({sample, sample});
      }
    }
    return logs;
  }
};

std::vector<std::string_view> repeats_in(const std::vector<sim::job::RankLog>& logs) {
  std::vector<std::string_view> causes;
  for (const Difference& found : find_repeats(logs, trained_loaders(logs))) {
    causes.push_back(found.cause->invariant.name);
  }
  return causes;
}

TEST(Data, PaddingAndADroppedTailAreNoFindingAndEverySampleIsCounted) {
  for (int number = 0; number < 400; ++number) {
    const MadeUpLoader loader{1 + number / 16 * 2, 1 + number % 4, number / 4 % 2 == 0,
                              number / 8 % 2 == 0};
    if (loader.size < loader.ranks) continue;
    const auto logs = loader.logs();
    ASSERT_THAT(repeats_in(logs), IsEmpty()) << number;
    if (loader.is_stream) continue;
    const TrainedLoader trained = trained_loaders(logs).at(0);
    const SampleCounts counts = count_samples(trained, trained.epochs.at(2));
    EXPECT_EQ(counts.never, loader.drops_last ? loader.size % loader.ranks : 0) << number;
    EXPECT_EQ(counts.never.value_or(0) + counts.once + counts.more_often, loader.size) << number;
  }
}

TEST(Data, RanksThatShuffleApartRepeatSamples) {
  for (const bool is_stream : {false, true}) {
    auto logs = MadeUpLoader{
        .size = 64, .is_stream = is_stream, .seed = [](int epoch, int rank) {
          return epoch + 9 * rank;
        }}.logs();
    EXPECT_THAT(repeats_in(logs), ElementsAre("samples-repeated"));
    logs[0].loaders.passes[0].replaces = true;
    EXPECT_THAT(repeats_in(logs), IsEmpty());
  }
}

TEST(Data, OneOrderIsAFindingOnlyForALoaderThatShufflesAndIsTrainedOn) {
  const auto logs = MadeUpLoader{.ranks = 1, .seed = [](int, int) { return 0; }}.logs();
  EXPECT_THAT(repeats_in(logs), ElementsAre("epochs-repeat"));
  auto fixed = logs;
  for (auto& [number, pass] : fixed[0].loaders.passes) pass.facts.shuffles = false;
  EXPECT_THAT(repeats_in(fixed), IsEmpty());
  auto evaluated = logs;
  for (auto& [number, pass] : evaluated[0].loaders.passes) pass.is_trained_on = false;
  EXPECT_THAT(repeats_in(evaluated), IsEmpty());
}

TEST(Data, WorkersThatGiveTheSameBatchesRepeatSamples) {
  auto logs = MadeUpLoader{.ranks = 1, .is_stream = true}.logs();
  LoaderPass& pass = logs[0].loaders.passes[0];
  pass.workers = 2;
  EXPECT_THAT(repeats_in(logs), IsEmpty());
  for (std::size_t i = 0; i < pass.batches.size(); i += 2) pass.batches[i + 1] = pass.batches[i];
  EXPECT_THAT(repeats_in(logs), ElementsAre("samples-repeated"));
}

TEST(Data, DrawsRepeatOnlyIfEveryEpochBeginsInOneState) {
  auto logs = MadeUpLoader().logs();
  logs[1].loaders.first_draws.assign(3, {.generator = "torch", .state = "same"});
  EXPECT_THAT(repeats_in(logs), ElementsAre("epochs-repeat"));
  logs[1].loaders.first_draws[2].state = "other";
  EXPECT_THAT(repeats_in(logs), IsEmpty());
}

}  // namespace
}  // namespace derail::props::job
