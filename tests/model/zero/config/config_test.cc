#include "model/zero/config/config.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>

#include "model/env/error.h"

namespace derail {
namespace {

using ::testing::DoubleNear;
using ::testing::HasSubstr;
using ::testing::Pointwise;
using ::testing::ThrowsMessage;

void expect_rates(const ScheduleConfig& schedule, const std::vector<double>& expected) {
  std::vector<double> rates;
  for (std::int64_t update = 0; update < std::ssize(expected); ++update) {
    rates.push_back(learning_rate(schedule, 0.5, update));
  }
  EXPECT_THAT(rates, Pointwise(DoubleNear(1e-13), expected));
}

// The rates are those that DeepSpeed 0.19.5's classes set, for a group with lr 0.5.
TEST(Schedule, StepsAsDeepSpeedDoes) {
  expect_rates({}, {0.5, 0.5});
  expect_rates({.kind = ScheduleKind::kWarmup, .warmup_num_steps = 3, .warmup_min_lr = 0.1},
               {0.1, 0.1, 0.35237190142858, 0.5, 0.5, 0.5});
  expect_rates({.kind = ScheduleKind::kWarmupDecay,
                .warmup_type = WarmupType::kLinear,
                .warmup_num_steps = 2,
                .total_num_steps = 6,
                .warmup_min_lr = 0.1,
                .warmup_max_lr = 0.3},
               {0.1, 0.1, 0.2, 0.3, 0.25, 0.2, 0.15, 0.1, 0.1});
  expect_rates({.kind = ScheduleKind::kWarmupCosine,
                .warmup_num_steps = 3,
                .total_num_steps = 6,
                .warmup_min_ratio = 0.2,
                .cos_min_ratio = 0.1},
               {0.0, 0.1, 0.35237190142858, 0.5, 0.3875, 0.1625, 0.05, 0.05, 0.05});
}

TEST(Groups, TheFirstThatNamesAParameterGivesItsHyperparameters) {
  const OptimizerConfig optimizer{.lr = 1,
                                  .weight_decay = 2,
                                  .groups = {{.names = {"head", "*.bias"}, .weight_decay = 0},
                                             {.names = {"blocks.*"}, .lr = 3}}};
  EXPECT_EQ(hyperparameters_of(optimizer, "blocks.0.bias"), (Hyperparameters{1, 0}));
  EXPECT_EQ(hyperparameters_of(optimizer, "blocks.0.weight"), (Hyperparameters{3, 2}));
  EXPECT_EQ(hyperparameters_of(optimizer, "head.weight"), (Hyperparameters{1, 2}));
}

TEST(Groups, AStarStandsForAnyText) {
  const auto matches = [](const std::string& pattern, std::string_view name) {
    return group_of({.groups = {{.names = {pattern}}}}, name).has_value();
  };
  EXPECT_TRUE(matches("*", ""));
  EXPECT_TRUE(matches("a*b*c", "abc"));
  EXPECT_TRUE(matches("*norm*.weight", "blocks.1.norm2.weight"));
  EXPECT_TRUE(matches("**b", "ab"));
  EXPECT_FALSE(matches("ab*ba", "aba"));
  EXPECT_FALSE(matches("a*b*b", "ab"));
  EXPECT_FALSE(matches("bias", "layer.bias"));
}

TEST(Validate, NamesTheField) {
  const auto expect_refused = [](const EngineConfig& config, const std::string& message) {
    EXPECT_THAT([&] { validate(config); }, ThrowsMessage<UsageError>(HasSubstr(message)));
  };
  EXPECT_NO_THROW(validate({}));
  expect_refused({.stage = 4}, "stage is 4");
  expect_refused({.gradient_accumulation_steps = 0}, "gradient_accumulation_steps is 0");
  expect_refused({.loss_scale = {.min_loss_scale = 0}}, "min_loss_scale is 0");
  expect_refused({.optimizer = {.lr = std::nan("")}}, "lr is nan");
  expect_refused({.optimizer = {.beta2 = 1}}, "betas[1] is 1");
  expect_refused({.reduce_bucket_size = -1}, "reduce_bucket_size is -1");
}

}  // namespace
}  // namespace derail
