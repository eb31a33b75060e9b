#include "props/suites/zero/loop.h"

#include <fmt/format.h>

#include <memory>

#include "model/env/error.h"
#include "model/zero/config/deepspeed.h"
#include "props/cli/command.h"
#include "props/cli/commands.h"
#include "props/cli/tensor/loop_against.h"

namespace derail::cli {
namespace {

constexpr std::int64_t kDefaultWorld = 2;
constexpr std::int64_t kMaxGas = 1 << 20;

struct LoopArguments {
  std::string ops;
  std::string config;
  std::optional<std::int64_t> stage;
  std::optional<std::int64_t> world;
  std::optional<std::int64_t> gas;
  std::int64_t repeat = 1;
  props::conform::RankOptions against;
};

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

Result loop(const LoopArguments& arguments) {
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

}  // namespace

void add_loop_command(Command& derail) {
  Command command = derail.add_command(
      "loop", "Show which micro-batches of a training loop reach each update",
      {R"(derail loop --stage 3 --world 2 --gas 2 --repeat 2 "zero_grad backward step")",
       R"(derail loop --gas 4 "boundary:off backward backward boundary:on backward step")",
       R"(derail loop --config ds_config.json --repeat 4 --json "backward step restart")",
       R"(derail loop --against deepspeed --gas 2 --repeat 2 "zero_grad backward step")"});
  const auto arguments = std::make_shared<LoopArguments>();
  command.required_text("OPS", arguments->ops,
                        "The calls, as words: backward[:inf], [optimizer.]step, "
                        "[optimizer.]zero_grad[:force][:keep], "
                        "boundary:on, boundary:off, no_sync:begin, no_sync:end, restart");
  command.text("--config", arguments->config, "A DeepSpeed config, which the other flags override");
  command.integer("--stage", arguments->stage, 0, 3, "The ZeRO stage (default 0)");
  command.integer("--world", arguments->world, 1, props::kMaxWorld,
                  "The number of ranks (default 2, or what the config's batch sizes imply)");
  command.integer("--gas", arguments->gas, 1, kMaxGas, "Gradient accumulation steps (default 1)");
  command.integer("--repeat", arguments->repeat, 1, props::kMaxOps, "How many times to run OPS");
  command.text("--against", arguments->against.framework,
               "Show deepspeed, fsdp2 or ddp beside the reference, at each stage");
  command.text("--python", arguments->against.python,
               "For --against: the Python that has the framework (default python3)");
  command.on_run([arguments] { return loop(*arguments); });
}

}  // namespace derail::cli
