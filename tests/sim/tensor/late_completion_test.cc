#include <ATen/ops/empty.h>
#include <ATen/ops/full.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>

#include "sim/check.h"

namespace derail::sim {
namespace {

CheckResult on_two_ranks(const std::function<void(Simulation&, Collectives&, at::Tensor&)>& main) {
  return check({.runs = 10, .effects = {Effect::delay}}, [&](Simulation& sim) {
    sim.run_tensor_ranks(2, [&](const Env& /*env*/, Collectives& collectives) {
      at::Tensor buffer = at::full({2}, collectives.rank() + 1.0);
      main(sim, collectives, buffer);
    });
  });
}

TEST(LateCompletion, OutputIsPoisonUntilWait) {
  const auto result = on_two_ranks([](Simulation& sim, Collectives& group, at::Tensor& buffer) {
    const auto work = group.all_gather("weights", buffer);
    group.exchange("all have posted", "");
    sim.require("poisoned", std::isnan(buffer[1 - group.rank()].item<float>()));
    work->wait();
    sim.require("gathered", buffer[0].item<float>() == 1 && buffer[1].item<float>() == 2);
  });
  EXPECT_TRUE(result.passed()) << result.story;
}

TEST(FreshTensors, HoldPoisonWhateverWasThereBefore) {
  const auto result = on_two_ranks([](Simulation& sim, Collectives&, at::Tensor&) {
    for (const at::ScalarType type : {at::kFloat, at::kHalf, at::kBFloat16}) {
      at::full({64}, 1.0, type).reset();
      sim.require("poisoned", at::empty({64}, type).isnan().all().item<bool>());
    }
  });
  EXPECT_TRUE(result.passed()) << result.story;
}

TEST(LateCompletion, ChangingAnInputInFlightFails) {
  const auto result = on_two_ranks([](Simulation&, Collectives& group, at::Tensor& buffer) {
    const auto work = group.all_to_all("gradients", buffer.clone(), buffer);
    buffer.zero_();
    work->wait();
  });
  EXPECT_EQ(result.invariant, "collectives-match");
  EXPECT_THAT(result.story, ::testing::HasSubstr("before wait()"));
}

TEST(LateCompletion, DifferentSizesFail) {
  const auto result = on_two_ranks([](Simulation&, Collectives& group, at::Tensor& buffer) {
    group.broadcast("weights", buffer.narrow(0, 0, group.rank() + 1), 0)->wait();
  });
  EXPECT_EQ(result.invariant, "collectives-match");
}

}  // namespace
}  // namespace derail::sim
