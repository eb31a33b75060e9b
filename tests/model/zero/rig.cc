#include "tests/model/zero/rig.h"

#include <ATen/CPUGeneratorImpl.h>
#include <gtest/gtest.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/nn/module.h>
#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/conv.h>
#include <torch/nn/modules/linear.h>
#include <torch/nn/modules/normalization.h>
#include <torch/nn/utils/clip_grad.h>
#include <torch/optim/adamw.h>
#include <torch/optim/sgd.h>

#include "sim/tensor/ranks.h"

namespace derail::testing {
namespace {

std::pair<torch::nn::Module&, std::string> owner_of(torch::nn::Module& root,
                                                    const std::string& name) {
  const std::size_t dot = name.find('.');
  const std::string layer = name.substr(0, dot);
  if (!root.named_children().contains(layer)) {
    root.register_module(layer, std::make_shared<torch::nn::Module>());
  }
  return {*root.named_children()[layer], name.substr(dot + 1)};
}

struct Recompute : torch::autograd::Function<Recompute> {
  struct Body : torch::CustomClassHolder {
    std::function<at::Tensor(const at::Tensor&)> function;
  };

  static at::Tensor forward(torch::autograd::AutogradContext* context, const at::Tensor& input,
                            const c10::intrusive_ptr<Body>& body) {
    context->save_for_backward({input});
    context->saved_data["body"] = c10::IValue::make_capsule(body);
    return body->function(input);
  }
  static torch::autograd::tensor_list backward(torch::autograd::AutogradContext* context,
                                               const torch::autograd::tensor_list& gradients) {
    const at::AutoGradMode recording(true);
    const at::Tensor input = context->get_saved_variables()[0].detach().requires_grad_();
    const auto body = context->saved_data["body"].toCapsule();
    static_cast<Body&>(*body).function(input).backward(gradients[0]);
    return {input.grad(), at::Tensor()};
  }
};

}  // namespace

std::vector<std::string> run_ranks(int world_size, const RankMain& main) {
  sim::World world(/*seed=*/1);
  sim::start_tensor_ranks(world, world_size, [&](const Env& env, Collectives& collectives) {
    main(collectives, env.log);
  });
  EXPECT_EQ(world.run().problems(), "");
  std::vector<std::string> warnings;
  for (const sim::LogLine& line : world.log_lines()) {
    if (line.severity == Severity::warning) warnings.push_back(line.message);
  }
  return warnings;
}

at::Tensor noise(at::IntArrayRef shape, std::uint64_t seed) {
  return at::empty(shape).uniform_(-1, 1, at::detail::createCPUGenerator(seed));
}

EngineConfig plain_config(int stage) {
  return {.stage = stage,
          .optimizer = {.kind = OptimizerKind::kSgd, .lr = 1},
          .reduce_bucket_size = 12,
          .stage3_param_persistence_threshold = 0,
          .stage3_prefetch_bucket_size = 1};
}

Net::Net() : root_(std::make_shared<torch::nn::Module>()) {}

at::Tensor Net::parameter(const std::string& name, at::Tensor values, bool trainable) {
  auto [owner, short_name] = owner_of(*root_, name);
  return owner.register_parameter(short_name, std::move(values), trainable);
}

at::Tensor Net::buffer(const std::string& name, at::Tensor values) {
  auto [owner, short_name] = owner_of(*root_, name);
  return owner.register_buffer(short_name, std::move(values));
}

Mlp::Mlp(int layers, std::int64_t width, std::uint64_t seed) {
  for (int layer = 0; layer < layers; ++layer) {
    const std::string name = std::to_string(layer);
    weights.push_back(
        parameter(name + ".weight", noise({width, width}, ++seed) * std::sqrt(3.0 / width)));
    biases.push_back(parameter(name + ".bias", noise({width}, ++seed) / 4));
  }
}

at::Tensor Mlp::layer(std::size_t index, const at::Tensor& input) const {
  return at::linear(input.to(weights[index].scalar_type()), weights[index], biases[index]).tanh();
}

at::Tensor Mlp::loss(at::Tensor input) const {
  for (std::size_t index = 0; index < weights.size(); ++index) input = layer(index, input);
  return input.to(at::kFloat).square().mean();
}

std::vector<NamedTensor> named_parameters(const torch::nn::Module& module) {
  std::vector<NamedTensor> result;
  for (const auto& item : module.named_parameters()) {
    const auto is_it = [&](const NamedTensor& one) { return one.values.is_same(item.value()); };
    if (std::ranges::none_of(result, is_it)) result.push_back({item.key(), item.value()});
  }
  return result;
}

struct Unsharded::Impl {
  EngineConfig config;
  int world_size;
  double scale;
  std::vector<NamedTensor> working;
  std::vector<NamedTensor> masters;
  std::unique_ptr<torch::optim::Optimizer> optimizer;
};

Unsharded::Unsharded(const torch::nn::Module& module, const EngineConfig& config, int world_size)
    : impl_(new Impl{config, world_size,
                     config.dtype == Dtype::kFp16 ? config.loss_scale.loss_scale : 1,
                     named_parameters(module)}) {
  const at::ScalarType half = config.dtype == Dtype::kBf16 ? at::kBFloat16 : at::kHalf;
  std::vector<at::Tensor> masters;
  for (const auto& [name, values] : impl_->working) {
    masters.push_back(values.detach().clone().requires_grad_());
    impl_->masters.push_back({name, masters.back()});
    if (config.dtype != Dtype::kFp32) values.set_data(values.detach().to(half));
  }
  const OptimizerConfig& rule = config.optimizer;
  if (rule.kind == OptimizerKind::kSgd) {
    impl_->optimizer = std::make_unique<torch::optim::SGD>(
        masters,
        torch::optim::SGDOptions(rule.lr).momentum(rule.momentum).weight_decay(rule.weight_decay));
  } else {
    impl_->optimizer = std::make_unique<torch::optim::AdamW>(
        masters, torch::optim::AdamWOptions(rule.lr).eps(rule.eps).weight_decay(rule.weight_decay));
  }
}

Unsharded::~Unsharded() = default;

void Unsharded::backward(const at::Tensor& loss) {
  if (!loss.requires_grad()) return;
  (loss * impl_->scale / impl_->config.gradient_accumulation_steps).backward();
  for (std::size_t index = 0; index < impl_->working.size(); ++index) {
    const at::Tensor gradient = std::exchange(impl_->working[index].values.mutable_grad(), {});
    if (!gradient.defined()) continue;
    const at::Tensor share =
        gradient.to_dense().to(at::kFloat) / (impl_->scale * impl_->world_size);
    at::Tensor& total = impl_->masters[index].values.mutable_grad();
    total = total.defined() ? total + share : share;
  }
}

void Unsharded::update() {
  if (impl_->config.gradient_clipping > 0) {
    torch::nn::utils::clip_grad_norm_(impl_->optimizer->param_groups()[0].params(),
                                      impl_->config.gradient_clipping);
  }
  impl_->optimizer->step();
  impl_->optimizer->zero_grad();
  const at::NoGradGuard no_grad;
  for (std::size_t index = 0; index < impl_->working.size(); ++index) {
    impl_->working[index].values.copy_(impl_->masters[index].values);
  }
}

const std::vector<NamedTensor>& Unsharded::masters() const { return impl_->masters; }

at::Tensor flat_masters(const Unsharded& oracle) {
  std::vector<at::Tensor> parts;
  for (const NamedTensor& master : oracle.masters()) {
    parts.push_back(master.values.detach().flatten());
  }
  return at::cat(parts);
}

at::Tensor flat_masters(const Engine& engine, const Unsharded& oracle) {
  std::vector<at::Tensor> parts;
  for (const NamedTensor& master : oracle.masters()) {
    parts.push_back(engine.master_weights(master.name).flatten());
  }
  return at::cat(parts);
}

std::vector<float> train_stock_layers(const EngineConfig& config, Collectives& collectives,
                                      Log& log) {
  namespace nn = torch::nn;
  at::Generator(at::detail::getDefaultCPUGenerator()).set_current_seed(collectives.rank());
  const nn::Sequential model(nn::Conv2d(2, 3, 3), nn::BatchNorm2d(3), nn::Flatten(),
                             nn::LayerNorm(nn::LayerNormOptions({12})), nn::Linear(12, 2));
  auto engine = initialize(model, config, collectives, log);
  const at::Tensor input =
      noise({4, 2, 4, 4}, collectives.rank()).to(model->parameters()[0].scalar_type());
  std::vector<float> losses;
  for (int step = 0; step < 8; ++step) {
    engine.zero_grad();
    const at::Tensor loss = (engine.forward(input).to(at::kFloat) - 1).square().mean();
    engine.backward(loss);
    engine.step();
    losses.push_back(loss.item<float>());
  }
  return losses;
}

at::Tensor checkpointed(const std::function<at::Tensor(const at::Tensor&)>& function,
                        const at::Tensor& input) {
  const auto body = c10::make_intrusive<Recompute::Body>();
  body->function = function;
  return Recompute::apply(input, body);
}

}  // namespace derail::testing
