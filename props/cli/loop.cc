#include "props/cli/loop.h"

#include <memory>

#include "props/cli/commands.h"
#include "props/suites/zero/workload.h"

namespace derail::cli {
namespace {

constexpr std::int64_t kMaxGas = 1 << 20;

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
  command.on_run([arguments] { return run_loop_command(*arguments); });
}

}  // namespace derail::cli
