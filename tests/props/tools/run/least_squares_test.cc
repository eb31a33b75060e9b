#include "props/tools/run/checks/gradients/least_squares.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>

namespace derail::props::job {
namespace {

// Läuchli's matrix. Normal equations square its small entries, and so lose them beside the ones.
TEST(LeastSquares, TellsNearlyParallelColumnsApart) {
  constexpr double kSmall = 1e-8;
  const Fit fit = least_squares({{1, kSmall, 0, 0}, {1, 0, kSmall, 0}, {1, 0, 0, kSmall}},
                                {6, kSmall, 2 * kSmall, 3 * kSmall});
  EXPECT_THAT(fit.weights, ::testing::Pointwise(::testing::DoubleNear(1e-5), Vector{1, 2, 3}));
  EXPECT_THAT(fit.distances,
              ::testing::Each(::testing::DoubleNear(kSmall * std::sqrt(1.5), 1e-13)));
  EXPECT_LT(fit.residual, kSmall / 100);
}

TEST(LeastSquares, ZeroAndParallelColumnsLeaveTheOthersKnown) {
  const Fit fit = least_squares({{1, 1, 0}, {0, 0, 0}, {3, 3, 0}, {0, 0, 2}}, {5, 3, 1});
  EXPECT_NEAR(fit.residual, std::sqrt(2), 1e-6);
  EXPECT_NEAR(fit.weights[3], 0.5, 1e-9);
  EXPECT_THAT(fit.distances, ::testing::Pointwise(::testing::DoubleNear(1e-9), Vector{0, 0, 0, 2}));
}

TEST(LeastSquares, NoColumnLeavesAllOfTheTarget) {
  EXPECT_DOUBLE_EQ(least_squares({}, {3, 4}).residual, 5);
}

}  // namespace
}  // namespace derail::props::job
