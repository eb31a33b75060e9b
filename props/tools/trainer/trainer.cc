#include "props/tools/trainer/trainer.h"

#include <ATen/core/Generator.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/randint.h>
#include <fmt/format.h>

#include <cmath>
#include <string>

#include "model/checkpoint/tensor/engine_checkpoint.h"
#include "model/zero/engine.h"
#include "props/tools/trainer/divergence.h"
#include "props/tools/trainer/transformer.h"

namespace derail::props {
namespace {

constexpr std::int64_t kEvalRows = 32;

/// A row of `length` bytes from each of `starts`. The end of the text wraps around to its start.
at::Tensor rows_of(std::string_view text, const at::Tensor& starts, std::int64_t length) {
  const auto size = static_cast<std::int64_t>(text.size());
  const at::Tensor bytes = at::from_blob(const_cast<char*>(text.data()), {size}, at::kByte);
  return bytes.take(starts.unsqueeze(1).add(at::arange(length)).remainder(size)).to(at::kLong);
}

/// The mean of every rank's `loss`.
double mean_over_ranks(Peers& peers, double loss) {
  double sum = 0;
  for (const std::string& text : peers.exchange("loss", fmt::to_string(loss)))
    sum += std::stod(text);
  return sum / peers.world_size();
}

bool on_any_rank(Peers& peers, bool stop) {
  const std::vector<std::string> votes = peers.exchange("whether to stop", stop ? "stop" : "");
  return std::ranges::count(votes, "stop") > 0;
}

}  // namespace

TrainResult train(const Env& env, Collectives& collectives, const TrainOptions& options) {
  const std::string_view held_out = options.text.substr(options.text.size() * 9 / 10);
  const std::string_view text = options.text.substr(0, options.text.size() - held_out.size());
  const std::int64_t rows = options.engine.train_micro_batch_size_per_gpu;
  const std::int64_t context = options.shape.context;

  const ByteTransformer model(options.shape, options.engine.seed, options.device);
  Engine engine(model.module(), options.engine, collectives, env.log);
  CheckpointManager manager(env, options.checkpoints);
  TrainStatus status;
  TrainResult result;

  const auto loss_at = [&](std::string_view part, const at::Tensor& starts) {
    const at::Tensor batch = rows_of(part, starts, context + 1).to(options.device);
    return engine.run_forward([&] { return model.loss(batch); });
  };
  // Returns whether the loss is finite.
  const auto evaluate = [&] {
    const at::NoGradGuard no_grad;
    const at::Tensor starts =
        at::arange(kEvalRows).mul(std::ssize(held_out)).floor_divide(kEvalRows);
    result.loss = loss_at(held_out, starts).item<double>();
    return !on_any_rank(env.peers, !std::isfinite(result.loss));
  };
  const auto record_loss = [&] {
    manager.append_eval_result(status.step, {{"loss", result.loss}});
  };

  DivergenceWatch watch(options.engine, options.checkpoints.model_dir);
  if (auto restored = restore_engine(manager, engine)) {
    status = {.step = engine.micro_steps(), .tokens = restored->dataloader["tokens"]};
    result.first_step = status.step;
    if (!evaluate()) DivergenceWatch::refuse_checkpoint(restored->checkpoint.path);
    watch.saved(status.step);
    // The last run may have died between this checkpoint and its result.
    record_loss();
  }

  for (bool stop = false; !stop && status.step < options.steps;) {
    // The engine's generator is in every checkpoint, so a resumed run draws the same batches.
    const at::Tensor starts = at::randint(std::ssize(text), {rows}, engine.generator());
    const Progress before = engine.progress();
    const at::Tensor loss = loss_at(text, starts);
    engine.backward(loss);
    engine.step();
    watch.after_step(before, engine.progress());

    status = {.step = engine.micro_steps(),
              .tokens = status.tokens + rows * context * engine.world_size(),
              .loss = mean_over_ranks(env.peers, loss.item<double>())};
    stop = on_any_rank(env.peers, !options.keep_going(status));
    const bool saves =
        stop || status.step % options.save_every == 0 || status.step == options.steps;
    // One batch may overflow by itself, so the held-out text decides. It comes before the save,
    // which would have the last good checkpoint pruned.
    if ((saves || !std::isfinite(status.loss)) && !evaluate()) {
      watch.give_up(status.step, "the held-out loss is not finite");
    }
    if (saves) {
      save_engine(manager, engine, status.step, {{"tokens", status.tokens}});
      watch.saved(status.step);
      record_loss();
    }
  }

  result.step = status.step;
  result.weights_digest = engine.weights_digest();
  result.counters = engine.counters();
  manager.close();
  return result;
}

}  // namespace derail::props
