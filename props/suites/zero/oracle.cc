#include "props/suites/zero/oracle.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>
#include <torch/optim/adam.h>
#include <torch/optim/adamw.h>
#include <torch/optim/sgd.h>

#include <algorithm>

#include "model/env/tensor/bytes.h"
#include "props/suites/zero/model.h"
#include "props/suites/zero/rates.h"

namespace derail::props {
namespace {

std::span<double> doubles_of(const at::Tensor& tensor) {
  return {tensor.data_ptr<double>(), static_cast<std::size_t>(tensor.numel())};
}

std::unique_ptr<torch::optim::Optimizer> make_optimizer(const OptimizerConfig& config,
                                                        const at::Tensor& parameter, double decay) {
  using namespace torch::optim;
  const std::vector parameters{parameter};
  const std::tuple betas{config.beta1, config.beta2};
  if (config.kind == OptimizerKind::kSgd) {
    return std::make_unique<SGD>(parameters,
                                 SGDOptions(1).momentum(config.momentum).weight_decay(decay));
  }
  if (config.kind == OptimizerKind::kAdam) {
    return std::make_unique<Adam>(parameters,
                                  AdamOptions().betas(betas).eps(config.eps).weight_decay(decay));
  }
  return std::make_unique<AdamW>(parameters,
                                 AdamWOptions().betas(betas).eps(config.eps).weight_decay(decay));
}

}  // namespace

/// Each parameter is a group by itself.
struct TrainedParameter {
  at::Tensor values;
  Hyperparameters group;
  std::unique_ptr<torch::optim::Optimizer> optimizer;
  UpdateError error;
};

struct Oracle::Impl {
  const ZeroPlan& plan;
  c10::Device device;
  std::vector<TrainedParameter> parameters;
  std::int64_t updates = 0;
};

Oracle::Oracle(const ZeroPlan& plan, const std::string& device)
    : impl_(std::make_unique<Impl>(plan, c10::Device(device))) {
  const OptimizerConfig& config = plan.workload.config.optimizer;
  for (const ParameterSpec& parameter : plan.layout.parameters) {
    const at::Tensor values = at::zeros({parameter.elements}, at::kDouble);
    const Hyperparameters group = expected_group(config, parameter.name);
    impl_->parameters.push_back({values, group, make_optimizer(config, values, group.weight_decay),
                                 UpdateError(config, group.weight_decay, parameter.elements)});
  }
}

Oracle::~Oracle() = default;

WindowGradient Oracle::gradient(const Weights& weights, std::span<const int> micro_batches,
                                double loss_scale) const {
  const ModelLayout& layout = impl_->plan.layout;
  const EngineConfig& config = impl_->plan.workload.config;
  const auto options = at::TensorOptions(scalar_type(config.dtype)).device(impl_->device);
  std::vector<at::Tensor> parameters;
  for (std::size_t index = 0; index < weights.size(); ++index) {
    const ParameterSpec& parameter = layout.parameters[index];
    parameters.push_back(
        make_tensor(weights[index], parameter.shape, options).requires_grad_(parameter.trainable));
  }

  const double factor = loss_scale / static_cast<double>(config.gradient_accumulation_steps);
  std::vector<std::vector<Summed>> sums(weights.size());
  for (const int number : micro_batches) {
    for (int rank = 0; rank < layout.world; ++rank) {
      const at::Tensor loss =
          model_loss(layout, parameters, {.number = number, .rank = rank, .factor = factor});
      if (loss.requires_grad()) loss.backward();
      for (std::size_t index = 0; index < parameters.size(); ++index) {
        const at::Tensor gradient = std::exchange(parameters[index].mutable_grad(), at::Tensor());
        if (!gradient.defined()) continue;
        const at::Tensor exact = gradient.to(at::kCPU, at::kDouble).contiguous();
        add_terms(doubles_of(exact), sums[index]);
      }
    }
  }
  return bound_gradient(sums, config, std::ssize(micro_batches), layout.world, loss_scale);
}

std::vector<std::vector<Bounded>> Oracle::update(const Weights& weights,
                                                 const WindowGradient& gradient) {
  const EngineConfig& config = impl_->plan.workload.config;
  const Bounded coefficient = clip_coefficient(gradient.norm, config.gradient_clipping);
  std::vector<std::vector<Bounded>> result(weights.size());
  for (std::size_t index = 0; index < weights.size(); ++index) {
    for (const float weight : weights[index]) result[index].push_back({weight, 0});
    if (gradient.parameters[index].empty()) continue;

    TrainedParameter& trained = impl_->parameters[index];
    std::vector<Bounded> clipped;
    for (const Bounded element : gradient.parameters[index]) {
      clipped.push_back(product(element, coefficient));
    }
    std::ranges::copy(weights[index], doubles_of(trained.values).begin());
    trained.values.mutable_grad() = at::empty(trained.values.sizes(), at::kDouble);
    std::ranges::transform(clipped, doubles_of(trained.values.grad()).begin(), &Bounded::value);
    const double lr = expected_rate(config.schedule, trained.group.lr, impl_->updates);
    trained.optimizer->param_groups()[0].options().set_lr(lr);
    trained.optimizer->step();

    const std::vector<double> errors = trained.error.step(weights[index], clipped, lr);
    for (std::size_t element = 0; element < errors.size(); ++element) {
      result[index][element] = {doubles_of(trained.values)[element], errors[element]};
    }
  }
  ++impl_->updates;
  return result;
}

std::vector<std::uint64_t> hashes_in_dtype(const ModelLayout& layout, const Weights& weights,
                                           Dtype dtype) {
  std::vector<std::uint64_t> hashes;
  for (std::size_t index = 0; index < weights.size(); ++index) {
    hashes.push_back(derail::hash_tensor(
        make_tensor(weights[index], layout.parameters[index].shape, scalar_type(dtype))));
  }
  return hashes;
}

}  // namespace derail::props
