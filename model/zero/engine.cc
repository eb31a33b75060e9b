#include "model/zero/engine.h"

#include "model/zero/core.h"

namespace derail {

void Optimizer::zero_grad(ZeroGradOptions options) { core_->zero_grad(Caller::optimizer, options); }

void Optimizer::step() { core_->step(); }

Engine::Engine(const torch::nn::Module& module, EngineConfig config, Collectives& collectives,
               Log& log)
    : Engine(module, std::move(config), collectives, log, EngineParts()) {}

Engine::Engine(const torch::nn::Module& module, EngineConfig config, Collectives& collectives,
               Log& log, EngineParts parts)
    : core_(std::make_unique<EngineCore>(module, std::move(config), collectives, log,
                                         std::move(parts))),
      optimizer_(*core_) {}

Engine::Engine(Engine&&) noexcept = default;
Engine& Engine::operator=(Engine&&) noexcept = default;
Engine::~Engine() = default;

void Engine::forward_pass(const std::function<void()>& function) { core_->forward(function); }

void Engine::backward(const at::Tensor& loss) { core_->backward(loss); }

void Engine::step() { core_->step(); }

void Engine::zero_grad(ZeroGradOptions options) { core_->zero_grad(Caller::engine, options); }

bool Engine::is_gradient_accumulation_boundary() const { return is_boundary(config(), progress()); }

void Engine::set_gradient_accumulation_boundary(bool is_boundary) {
  core_->set_boundary(is_boundary);
}

EngineScope Engine::no_sync() { return core_->no_sync(); }

EngineScope Engine::gather() { return gather(core_->context().module.parameters); }

EngineScope Engine::gather(const std::vector<at::Tensor>& parameters) {
  return core_->gather(parameters);
}

at::Tensor Engine::master_weights(std::string_view name) const {
  return core_->master_weights(name);
}

std::uint64_t Engine::weights_digest() const { return core_->weights_digest(); }

const EngineConfig& Engine::config() const { return core_->context().config; }

int Engine::rank() const { return core_->context().rank; }

int Engine::world_size() const { return core_->context().world_size; }

c10::Device Engine::device() const { return core_->context().module.device; }

const Progress& Engine::progress() const { return core_->context().progress; }

double Engine::learning_rate() const {
  return derail::learning_rate(config().schedule, config().optimizer.lr,
                               counters().applied_updates());
}

double Engine::learning_rate(std::string_view name) const {
  const std::string& first_name = core_->context().module.infos[core_->index_of(name)].name;
  return derail::learning_rate(config().schedule,
                               hyperparameters_of(config().optimizer, first_name).lr,
                               counters().applied_updates());
}

std::optional<double> Engine::gradient_norm() const { return core_->gradient_norm(); }

at::Generator& Engine::generator() { return core_->generator(); }

void Engine::adopt_default_generator() { core_->adopt_default_generator(); }

EngineState Engine::state() const { return core_->state(); }

RestoreTargets Engine::begin_restore(const StateSummary& saved) {
  return core_->begin_restore(saved);
}

RestoreTargets Engine::begin_load_weights() { return core_->begin_load_weights(); }

void Engine::finish_restore(const std::vector<NamedTensor>& generators) {
  core_->finish_restore(generators);
}

}  // namespace derail
