#include "props/suites/train/training_loop.h"

#include <ATen/core/Generator.h>
#include <ATen/ops/empty.h>
#include <fmt/format.h>

#include <algorithm>
#include <limits>

#include "model/env/tensor/bytes.h"
#include "model/zero/parts.h"

namespace derail::props::train {
namespace {

EngineConfig config_of(const Workload& workload, const Shape& shape) {
  EngineConfig config = workload.config;
  config.stage = shape.stage;
  config.gradient_accumulation_steps = shape.gas;
  return config;
}

EngineParts planted_parts(const Run& run) {
  EngineParts parts;
  run.plant(parts);
  return parts;
}

}  // namespace

TrainingLoop::TrainingLoop(Run& run, const Workload& workload, const Shape& shape, const Env& env,
                           Collectives& collectives)
    : run_(run),
      workload_(workload),
      layout_(workload.model, shape.world, static_cast<int>(workload.micro_steps)),
      model_(layout_, collectives.rank(), c10::Device(run.device())),
      engine_(model_.module(), config_of(workload, shape), collectives, env.log,
              planted_parts(run)) {
  if (workload.default_generator) engine_.adopt_default_generator();
}

double TrainingLoop::advance(Step micro_step, const JobHistory& history, Baselines& baselines) {
  run_.world().scheduler().set_activity(fmt::format("micro-step {}", micro_step));
  // Stands for dropout: the weights depend on the state of the generator.
  const at::Tensor noise =
      workload_.default_generator
          ? at::empty({}, at::TensorOptions(at::kFloat).device(engine_.device())).uniform_(0.5, 1.5)
          : at::empty({}, at::kFloat).uniform_(0.5, 1.5, engine_.generator());
  MicroBatch batch{static_cast<int>(micro_step - 1), engine_.rank(), noise.item<double>()};
  if (std::ranges::binary_search(workload_.overflows, micro_step) &&
      engine_.rank() == engine_.world_size() - 1) {
    batch.poison = {micro_step, std::numeric_limits<float>::infinity()};
  }
  engine_.zero_grad();
  const at::Tensor loss = engine_.run_forward([&] { return model_.loss(batch); });
  engine_.backward(loss);
  const EngineConfig& config = engine_.config();
  if (config.managed_gradient_accumulation || micro_step % config.gradient_accumulation_steps == 0)
    engine_.step();

  Fingerprint print = fingerprint_of(engine_);
  print.hashes["loss"] = hash_tensor(loss);
  run_.world().scheduler().throw_if_killed();
  baselines.visit(history, micro_step, engine_.rank(), std::move(print));
  return loss.item<double>();
}

std::string TrainingLoop::find_stale_parameter() {
  std::vector<std::uint64_t> masters;
  for (const ParameterSpec& parameter : layout_.parameters) {
    masters.push_back(hash_tensor(
        engine_.master_weights(parameter.name).to(props::scalar_type(workload_.config.dtype))));
  }
  const EngineScope gathered = engine_.gather();
  for (std::size_t i = 0; i < masters.size(); ++i) {
    if (hash_tensor(model_.parameters()[i].detach().clone()) != masters[i])
      return layout_.parameters[i].name;
  }
  return {};
}

}  // namespace derail::props::train
