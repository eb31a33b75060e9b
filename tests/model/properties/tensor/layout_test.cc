#include "model/zero/layout.h"

#include <algorithm>

#include "tests/model/properties/property.h"

namespace derail::testing {
namespace {

struct Planned {
  std::vector<ParameterOutline> parameters;
  EngineConfig config;
  int world_size = 1;

  Layout layout(int rank) const { return plan_layout(parameters, config, rank, world_size); }
};

Planned any_plan() {
  // Large parameters get buckets of their own. With tiny buckets they would take too many.
  const std::int64_t unit = yes_or_no("large") ? 20'000 : 0;
  const auto size = rc::gen::map(rc::gen::pair(between(0, 70), between(0, 70)),
                                 [=](auto parts) { return parts.first * unit + parts.second; });
  const auto bucket_size = rc::gen::map(size, [=](std::int64_t some) { return some + 5 * unit; });
  Planned plan{.config = {.stage = static_cast<int>(*between(0, 3).as("stage")),
                          .reduce_bucket_size = *bucket_size.as("reduce_bucket_size"),
                          .allgather_bucket_size = *bucket_size.as("allgather_bucket_size"),
                          .stage3_param_persistence_threshold = *size.as("persistence threshold")},
               .world_size = static_cast<int>(*between(1, 7).as("world size"))};
  const auto any_parameter = [&] {
    return std::tuple{*between(0, 2), *rc::gen::oneOf(between(0, 20), size), *between(0, 3) < 3};
  };
  for (const auto& [module, elements, trains] : list_of("module, size, trains", 8, any_parameter)) {
    plan.parameters.push_back({std::to_string(module), elements, trains});
  }
  return plan;
}

TEST(LayoutProperty, EachElementIsInExactlyOneRanksSlot) {
  expect_property(300, [] {
    const Planned plan = any_plan();
    std::vector<std::vector<std::pair<std::int64_t, std::int64_t>>> owned(plan.parameters.size());
    for (int rank = 0; rank < plan.world_size; ++rank) {
      for (const Bucket& bucket : plan.layout(rank).buckets) {
        for (const Span& span : spans_within(bucket, bucket.own)) {
          owned[span.parameter].emplace_back(span.first, span.size);
        }
      }
    }
    for (std::size_t parameter = 0; parameter < owned.size(); ++parameter) {
      std::ranges::sort(owned[parameter]);
      std::int64_t next = 0;
      for (const auto& [first, size] : owned[parameter]) {
        RC_ASSERT(first == next);
        next += size;
      }
      RC_ASSERT(next == plan.parameters[parameter].size);
    }
  });
}

TEST(LayoutProperty, BucketsAreBoundedAndApartAndKeepEachParameterContiguous) {
  expect_property(300, [] {
    const Planned plan = any_plan();
    const Layout layout = plan.layout(0);
    const std::int64_t limit = std::max<std::int64_t>(
        std::min(plan.config.reduce_bucket_size, plan.config.allgather_bucket_size),
        plan.world_size);
    std::vector<std::size_t> trainable;
    for (const Group& group : layout.groups) {
      std::int64_t group_end = 0;
      for (const Bucket& bucket : layout.buckets_in(group.buckets)) {
        RC_ASSERT(bucket.size <= limit);
        RC_ASSERT(bucket.size % plan.world_size == 0);
        RC_ASSERT(bucket.start >= group_end);
        group_end = bucket.start + bucket.size;
        if (group.trainable) trainable.push_back(bucket.index);
        std::int64_t end = 0;
        for (const Span& span : bucket.spans) {
          const Placement& placement = layout.placements[span.parameter];
          RC_ASSERT(span.offset >= end);
          end = span.offset + span.size;
          RC_ASSERT(bucket.start + span.offset == placement.start + span.first);
          RC_ASSERT(bucket.index >= placement.buckets.begin);
          RC_ASSERT(bucket.index < placement.buckets.end);
          RC_ASSERT(plan.parameters[span.parameter].trainable == group.trainable);
        }
        RC_ASSERT(end <= bucket.size);
      }
      RC_ASSERT(group_end <= group.size);
    }
    RC_ASSERT(std::ranges::is_permutation(expected_reduce_order(layout), trainable));
  });
}

}  // namespace
}  // namespace derail::testing
