#include "props/suites/zero/model.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/full.h>
#include <ATen/ops/zeros.h>
#include <torch/nn/module.h>

#include <algorithm>

namespace derail::props {
namespace {

/// Keeps data apart from weights in seeded_values.
constexpr std::uint64_t kInputKey = 1'000'001;
constexpr std::uint64_t kTargetKey = 1'000'002;

at::Tensor one_hot_loss(const ModelLayout& layout, std::span<const at::Tensor> parameters,
                        const MicroBatch& batch, const at::TensorOptions& options) {
  at::Tensor total = at::zeros({}, options);
  const std::vector<std::size_t> path = layout.path(batch.rank, batch.number);
  if (path.empty()) return total;

  const ParameterSpec& cells = layout.parameters[layout.layers[0].weight];
  std::vector<float> values(cells.elements);
  values[(static_cast<std::size_t>(batch.number) * layout.world) + batch.rank] = 1;
  const at::Tensor input = make_tensor(values, cells.shape, options);
  for (const std::size_t index : path) {
    const LayerParameters& layer = layout.layers[index];
    // The bias gets a gradient of zeros: whatever moves it has leaked from a neighbour.
    total = total.add(parameters[layer.weight].mul(input).sum())
                .add(parameters[layer.bias].sum(), /*alpha=*/0);
  }
  return total;
}

at::Tensor mlp_loss(const ModelLayout& layout, std::span<const at::Tensor> parameters,
                    const MicroBatch& batch, const at::TensorOptions& options) {
  const auto data = [&](std::uint64_t key) {
    const std::vector<float> values = seeded_values(
        layout.spec.width, {layout.spec.seed, key, static_cast<std::uint64_t>(batch.number),
                            static_cast<std::uint64_t>(batch.rank)});
    return make_tensor(values, {layout.spec.width}, options);
  };
  at::Tensor state = data(kInputKey);
  for (const std::size_t index : layout.path(batch.rank, batch.number)) {
    const at::Tensor& weight = parameters[layout.layers[index].weight];
    const at::Tensor& bias = parameters[layout.layers[index].bias];
    const at::Tensor hidden = weight.mul(state).sum(1, /*keepdim=*/true).add(bias).tanh();
    state = state.add(hidden.mul(weight).sum(0));
  }
  return state.mul(data(kTargetKey)).sum();
}

at::Tensor poison_term(const ModelLayout& layout, std::span<const at::Tensor> parameters,
                       const Poison& poison) {
  std::int64_t element = poison.element % layout.trainable_elements();
  for (std::size_t index = 0; true; ++index) {
    const ParameterSpec& parameter = layout.parameters[index];
    if (!parameter.trainable) continue;
    if (element < parameter.elements) {
      return parameters[index].flatten().select(0, element).to(at::kFloat).mul(poison.value);
    }
    element -= parameter.elements;
  }
}

}  // namespace

at::ScalarType scalar_type(Dtype dtype) {
  if (dtype == Dtype::kFp32) return at::kFloat;
  return dtype == Dtype::kBf16 ? at::kBFloat16 : at::kHalf;
}

at::Tensor make_tensor(std::span<const float> values, at::IntArrayRef shape,
                       const at::TensorOptions& options) {
  const at::Tensor host = at::empty(shape, at::kFloat);
  std::ranges::copy(values, host.data_ptr<float>());
  return host.to(options);
}

at::Tensor model_loss(const ModelLayout& layout, std::span<const at::Tensor> parameters,
                      const MicroBatch& batch) {
  const at::TensorOptions options = parameters[0].options();
  at::Tensor loss = layout.spec.kind == ModelKind::mlp
                        ? mlp_loss(layout, parameters, batch, options)
                        : one_hot_loss(layout, parameters, batch, options);
  loss = loss.to(at::kFloat);
  if (batch.factor != 1) loss = loss.mul(batch.factor);
  return batch.poison ? loss.add(poison_term(layout, parameters, *batch.poison)) : loss;
}

TestModel::TestModel(const ModelLayout& layout, int rank, c10::Device device)
    : layout_(&layout), module_(std::make_shared<torch::nn::Module>("TestModel")) {
  const at::TensorOptions options = at::TensorOptions(at::kFloat).device(device);
  const Weights weights = initial_weights(layout, rank);
  for (std::size_t index = 0; index < weights.size(); ++index) {
    parameters_.push_back(make_tensor(weights[index], layout.parameters[index].shape, options));
  }

  const auto layers =
      module_->register_module("layers", std::make_shared<torch::nn::Module>("Layers"));
  for (std::size_t index = 0; index < layout.layers.size(); ++index) {
    const auto layer = layers->register_module(std::to_string(index),
                                               std::make_shared<torch::nn::Module>("Layer"));
    const auto [weight, bias] = layout.layers[index];
    layer->register_parameter("weight", parameters_[weight], layout.parameters[weight].trainable);
    layer->register_parameter("bias", parameters_[bias], layout.parameters[bias].trainable);
  }
  const int start = layout.spec.ranks_start_apart ? rank : 0;
  constant_ = module_->register_buffer("constant", at::full({1}, 1 + start, options));
  passes_ = module_->register_buffer("passes", at::zeros({}, options.dtype(at::kLong)));
}

at::Tensor TestModel::loss(const MicroBatch& batch) {
  passes_.add_(batch.rank + 1);
  return model_loss(*layout_, parameters_, batch);
}

}  // namespace derail::props
