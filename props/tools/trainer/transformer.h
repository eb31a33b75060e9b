#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <memory>
#include <vector>

#include "props/tools/trainer/shape.h"

namespace torch::nn {
class Module;
}

namespace derail::props {

/// A decoder that predicts the next byte. Its output layer is tied to its embedding.
class ByteTransformer {
 public:
  /// The same seed gives the same weights on every device. No global generator is used.
  ByteTransformer(const TransformerShape& shape, std::uint64_t seed,
                  c10::Device device = c10::kCPU);

  torch::nn::Module& module() const { return *module_; }

  /// The mean cross-entropy, in nats, of each byte given those before it in its row. `bytes` is
  /// int64 [rows, 2 to context + 1], on the model's device.
  at::Tensor loss(const at::Tensor& bytes) const;

 private:
  struct Affine {
    at::Tensor weight;
    at::Tensor bias;
  };
  struct Block {
    Affine attention_norm, attention_in, attention_out, mlp_norm, mlp_in, mlp_out;
  };

  at::Tensor attend(const Block& block, const at::Tensor& input) const;

  TransformerShape shape_;
  std::shared_ptr<torch::nn::Module> module_;
  at::Tensor embedding_;
  at::Tensor positions_;
  std::vector<Block> blocks_;
  Affine final_norm_;
};

}  // namespace derail::props
