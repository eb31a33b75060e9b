#include "props/tools/trainer/transformer.h"

#include <ATen/CPUGeneratorImpl.h>
#include <fmt/format.h>
#include <torch/nn/module.h>

namespace derail::props {
namespace {

constexpr std::int64_t kByteValues = 256;
constexpr double kInitialDeviation = 0.02;

torch::nn::Module& add_child(torch::nn::Module& parent, const std::string& name) {
  return *parent.register_module(name, std::make_shared<torch::nn::Module>());
}

}  // namespace

ByteTransformer::ByteTransformer(const TransformerShape& shape, std::uint64_t seed,
                                 c10::Device device)
    : shape_(shape), module_(std::make_shared<torch::nn::Module>()) {
  const at::Generator generator = at::detail::createCPUGenerator(seed);
  const std::int64_t width = shape.width;
  const auto random = [&](std::int64_t rows, std::int64_t columns) {
    return (at::randn({rows, columns}, generator) * kInitialDeviation).to(device);
  };
  const auto affine = [&](torch::nn::Module& parent, const char* name, const at::Tensor& weight) {
    torch::nn::Module& child = add_child(parent, name);
    return Affine{child.register_parameter("weight", weight),
                  child.register_parameter("bias", at::zeros({weight.size(0)}, device))};
  };

  embedding_ =
      add_child(*module_, "embedding").register_parameter("weight", random(kByteValues, width));
  positions_ =
      add_child(*module_, "positions").register_parameter("weight", random(shape.context, width));
  for (std::int64_t layer = 0; layer < shape.layers; ++layer) {
    torch::nn::Module& block = add_child(*module_, fmt::format("block{}", layer));
    blocks_.push_back({affine(block, "attention_norm", at::ones({width}, device)),
                       affine(block, "attention_in", random(3 * width, width)),
                       affine(block, "attention_out", random(width, width)),
                       affine(block, "mlp_norm", at::ones({width}, device)),
                       affine(block, "mlp_in", random(4 * width, width)),
                       affine(block, "mlp_out", random(width, 4 * width))});
  }
  final_norm_ = affine(*module_, "final_norm", at::ones({width}, device));
  add_child(*module_, "head").register_parameter("weight", embedding_);
}

at::Tensor ByteTransformer::attend(const Block& block, const at::Tensor& input) const {
  const std::int64_t rows = input.size(0);
  const std::int64_t length = input.size(1);
  const std::vector<at::Tensor> parts =
      at::linear(input, block.attention_in.weight, block.attention_in.bias)
          .view({rows, length, 3, shape_.heads, -1})
          .permute({2, 0, 3, 1, 4})
          .unbind();
  const at::Tensor mixed = at::scaled_dot_product_attention(parts[0], parts[1], parts[2], {},
                                                            /*dropout_p=*/0, /*is_causal=*/true);
  return at::linear(mixed.transpose(1, 2).reshape({rows, length, -1}), block.attention_out.weight,
                    block.attention_out.bias);
}

at::Tensor ByteTransformer::loss(const at::Tensor& bytes) const {
  const auto normalize = [&](const Affine& norm, const at::Tensor& values) {
    return at::layer_norm(values, {shape_.width}, norm.weight, norm.bias);
  };
  const std::int64_t length = bytes.size(1) - 1;
  // Two statements, so that the order of the operators is not the compiler's choice.
  at::Tensor state = at::embedding(embedding_, bytes.narrow(1, 0, length));
  state = state + positions_.narrow(0, 0, length);
  for (const Block& block : blocks_) {
    state = state + attend(block, normalize(block.attention_norm, state));
    const at::Tensor hidden = at::gelu(
        at::linear(normalize(block.mlp_norm, state), block.mlp_in.weight, block.mlp_in.bias));
    state = state + at::linear(hidden, block.mlp_out.weight, block.mlp_out.bias);
  }
  const at::Tensor logits = at::linear(normalize(final_norm_, state), embedding_);
  return at::cross_entropy_loss(logits.flatten(0, 1).to(at::kFloat),
                                bytes.narrow(1, 1, length).flatten());
}

}  // namespace derail::props
