#include "props/cli/loop.h"

#include <fmt/format.h>

#include "model/env/error.h"
#include "model/zero/config/deepspeed.h"
#include "props/cli/tensor/loop_against.h"
#include "props/suites/zero/loop.h"

namespace derail::cli {
namespace {

constexpr std::int64_t kDefaultWorld = 2;

/// The engine and the ranks that the config file and the flags ask for.
DeepSpeedConfig read_setup(const LoopArguments& arguments) {
  DeepSpeedConfig setup{.world_size = arguments.world.value_or(kDefaultWorld)};
  if (arguments.config.empty()) {
    setup.engine.gradient_accumulation_steps = arguments.gas.value_or(1);
    // Otherwise stage 3 would keep so small a model gathered.
    setup.engine.stage3_param_persistence_threshold = 0;
  } else {
    setup = read_deepspeed_file(arguments.config, {.world_size = arguments.world,
                                                   .usual_world_size = kDefaultWorld,
                                                   .gradient_accumulation_steps = arguments.gas});
    for (const std::string& note : setup.notes) fmt::print(stderr, "note: {}\n", note);
    if (setup.world_size > props::kMaxWorld) {
      throw UsageError(fmt::format(
          "{}: its batch sizes are for {} ranks, and loop runs at most {}. Pass --world and --gas.",
          arguments.config, setup.world_size, props::kMaxWorld));
    }
  }
  setup.engine.stage = static_cast<int>(arguments.stage.value_or(setup.engine.stage));
  return setup;
}

}  // namespace

Result run_loop_command(const LoopArguments& arguments) {
  const props::Ops ops = props::parse_ops(arguments.ops, arguments.repeat);
  const DeepSpeedConfig setup = read_setup(arguments);
  const int world = static_cast<int>(setup.world_size);
  if (!arguments.against.framework.empty()) {
    props::conform::RankOptions ranks = arguments.against;
    ranks.world = world;
    ranks.config_file = arguments.config;
    return loop_against(ops, setup.engine, arguments.stage, ranks);
  }
  const props::LoopResult result = props::run_loop(ops, setup.engine, world);
  return {.status = result.violation ? Status::found : Status::held,
          .text = props::describe_loop(ops, setup.engine, world, result),
          .json = props::to_json(result)};
}

}  // namespace derail::cli
