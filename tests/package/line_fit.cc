// Fits a line at ZeRO stage 3: for real, in the model directory that is given, and then on two
// simulated ranks that crash.

#include <torch/nn/modules/linear.h>

#include <cstdio>

#include "model/backends/c10d/connect.h"
#include "model/backends/local.h"
#include "model/backends/storage_for.h"
#include "model/checkpoint/tensor/engine_checkpoint.h"
#include "model/zero/engine.h"
#include "sim/check.h"

namespace {

/// Trains up to `steps`, from the latest checkpoint, and returns the weights.
at::Tensor fit(const derail::Env& env, derail::Collectives& collectives,
               const std::string& model_dir, int steps) {
  torch::nn::Linear model(torch::nn::LinearOptions(4, 1).bias(false));
  model->weight.detach().zero_();
  auto engine =
      derail::initialize(model, {.stage = 3, .optimizer = {.lr = 0.1}}, collectives, env.log);
  derail::CheckpointManager manager(
      env, {.model_dir = model_dir, .retention = {.keep_checkpoint_max = 2}});

  derail::restore_engine(manager, engine);
  while (engine.micro_steps() < steps) {
    const at::Tensor x = at::randn({16, 4}, engine.generator());
    engine.zero_grad();
    engine.backward(at::mse_loss(engine.forward(x), x.sum(1, /*keepdim=*/true)));
    engine.step();
    if (engine.micro_steps() % 5 == 0) derail::save_engine(manager, engine, engine.micro_steps());
  }
  return engine.master_weights("weight");
}

void survives_a_crash(derail::sim::Simulation& simulation) {
  const auto weights_in = [&](const std::string& model_dir) {
    at::Tensor weights;
    simulation.run_tensor_ranks(2, [&](const derail::Env& env, derail::Collectives& collectives) {
      weights = fit(env, collectives, model_dir, 12);
    });
    return weights;
  };
  weights_in("/crashed");
  simulation.stop_faults();
  simulation.require("resumes-exactly", weights_in("/crashed").equal(weights_in("/calm")));
}

}  // namespace

int main(int argc, char** argv) {
  const auto collectives = derail::connect(derail::rendezvous_from_environment());
  const std::string model_dir = argc > 1 ? argv[1] : "run";
  const derail::Env env{*collectives, derail::thread_tasks(), derail::stderr_log(),
                        derail::storage_for(model_dir)};
  const auto error = (fit(env, *collectives, model_dir, 100) - 1).abs().max().item<double>();
  std::printf("the weights are within %.3f of the truth\n", error);

  const derail::sim::CheckResult checked = derail::sim::check({.runs = 20}, survives_a_crash);
  std::printf("%s\n", checked.passed() ? "the simulated runs passed" : checked.story.c_str());
  return error < 0.05 && checked.passed() ? 0 : 1;
}
