// The suites on a device that is not the host.

#include <ATen/ops/ones.h>
#include <gmock/gmock.h>

#include <cstdio>

#include "model/zero/parts.h"
#include "props/harness/execute.h"
#include "props/suites/train/suite.h"
#include "props/suites/zero/suite.h"
#include "tests/props/suites/standin/device.h"

namespace derail::props {
namespace {

using derail::testing::stand_in_device;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

int stage_of(const Scenario& scenario) {
  return scenario.workload.value("/config/zero_optimization/stage"_json_pointer, 0);
}

/// The first `count` scenarios of a search that start at `stage`.
std::vector<Scenario> scenarios_at(const Suite& suite, int stage, std::size_t count) {
  std::vector<Scenario> found;
  for (std::uint64_t seed = 0; found.size() < count && seed < 100 * count; ++seed) {
    Scenario scenario = draw_scenario(suite, seed);
    // The stand-in has none.
    scenario.workload.erase("default_generator");
    if (stage_of(scenario) == stage) found.push_back(std::move(scenario));
  }
  EXPECT_EQ(found.size(), count);
  return found;
}

/// The story of the first failure, or nothing.
std::string first_failure(const Suite& suite, int stage, std::size_t count,
                          const RunOptions& options) {
  for (const Scenario& scenario : scenarios_at(suite, stage, count)) {
    const Outcome outcome = execute(suite, scenario, options);
    if (outcome.violation) {
      return outcome.violation->invariant + ": " + outcome.violation->explanation + "\n" +
             format_scenario(scenario);
    }
  }
  return "";
}

TEST(StandInDevice, IsAsStrictAsAGpu) {
  const at::Tensor there = at::ones({3}).to(stand_in_device());
  EXPECT_EQ(there.add(there).mul(2).sum().item<float>(), 12);
  EXPECT_THAT([&] { there.add(at::ones({3})); }, ThrowsMessage<c10::Error>(HasSubstr("cpu")));
  EXPECT_THAT([&] { there.dot(at::ones({3})); }, ThrowsMessage<c10::Error>(HasSubstr("cpu")));
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_DEATH(std::printf("%f", *there.const_data_ptr<float>()), "");
}

class StandInAtStage : public ::testing::TestWithParam<int> {
 protected:
  RunOptions options{.device = stand_in_device().str()};
};
INSTANTIATE_TEST_SUITE_P(Suites, StandInAtStage, ::testing::Range(0, 4));

TEST_P(StandInAtStage, PassesTheZeroSuite) {
  EXPECT_EQ(first_failure(zero_suite(), GetParam(), 40, options), "");
}

TEST_P(StandInAtStage, PassesTheTrainSuite) {
  EXPECT_EQ(first_failure(train_suite(), GetParam(), 10, options), "");
}

TEST_P(StandInAtStage, CatchesAGradientLeftOnTheHost) {
  const Bug bug{.plant_in_engine = [](EngineParts& parts) {
    parts.take_gradient = [real = parts.take_gradient](const EngineContext& context,
                                                       const at::Tensor& parameter) {
      const at::Tensor gradient = real(context, parameter);
      return gradient.defined() ? gradient.cpu() : gradient;
    };
  }};
  EXPECT_EQ(first_failure(zero_suite(), GetParam(), 10, {.bug = &bug}), "");
  options.bug = &bug;
  EXPECT_THAT(first_failure(zero_suite(), GetParam(), 10, options),
              ::testing::AnyOf(HasSubstr("is on cpu"), HasSubstr("of one size, dtype and device")));
}

}  // namespace
}  // namespace derail::props
