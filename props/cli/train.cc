#include "props/cli/train.h"

#include "props/cli/commands.h"

namespace derail::cli {
namespace {

constexpr std::int64_t kMaxSteps = 1'000'000'000'000;

}  // namespace

void add_train_command(Command& derail) {
  const auto flags = std::make_shared<TrainFlags>();
  Command command = derail.add_command(
      "train",
      "Train a small transformer with derail's own engine, resuming from its latest checkpoint",
      {"derail train --data README.md --model-dir run --nproc 2 --keep 2 --best loss",
       "torchrun --standalone --nproc-per-node 2 --no-python derail train --data README.md "
       "--model-dir run"});
  command.required_text("--data", flags->data, "Any text file; its last tenth is held out");
  command.required_text("--model-dir", flags->checkpoints.model_dir,
                        "Where checkpoints and eval results go: a folder, or s3://bucket/prefix");
  command.text("--config", flags->config, "A DeepSpeed config; without one, AdamW at stage 2");
  command.integer("--nproc", flags->nproc, 1, 256, "Start this many ranks on this machine");
  command.integer("--steps", flags->steps, 1, kMaxSteps, "The micro-step at which to end");
  command.integer("--save-every", flags->save_every, 1, kMaxSteps,
                  "Micro-steps between checkpoints, each of which is evaluated");
  command.integer("--keep", flags->checkpoints.retention.keep_checkpoint_max, 0, kMaxSteps,
                  "How many recent checkpoints stay; 0 keeps all");
  command.choice("--best", flags->best, {"loss"}, "Also keep the best checkpoint by this metric");
  command.choice("--device", flags->device, {"cpu", "cuda"}, "With cuda, each rank needs a GPU");
  command.integer("--layers", flags->shape.layers, 1, 128, "The model's depth");
  command.integer("--width", flags->shape.width, kHeadWidth, 8192, "The model's width");
  command.integer("--context", flags->shape.context, 1, 8192, "How many bytes the model sees");
  command.duration("--peer-timeout", flags->peer_timeout,
                   "How long to wait for a silent rank (default 10m)");
  command.on_run([flags] { return run_train_command(*flags); });
}

}  // namespace derail::cli
