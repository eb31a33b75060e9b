#pragma once

#include <ATen/core/Tensor.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "model/zero/config/config.h"
#include "props/suites/zero/model_spec.h"

namespace torch::nn {
class Module;
}

namespace derail::props {

/// A gradient that is not finite, in one element.
struct Poison {
  /// Counts through the trainable parameters, and wraps around.
  std::int64_t element = 0;
  float value = 0;
};

struct MicroBatch {
  int number = 0;
  int rank = 0;
  /// Multiplies the loss.
  double factor = 1;
  std::optional<Poison> poison;
};

at::ScalarType scalar_type(Dtype dtype);
at::Tensor make_tensor(std::span<const float> values, at::IntArrayRef shape,
                       const at::TensorOptions& options);

/// The fp32 loss of the model with these parameters. It uses no matrix product, whose bits depend
/// on where its operands lie in memory, so that an engine and an oracle get the same gradient.
at::Tensor model_loss(const ModelLayout& layout, std::span<const at::Tensor> parameters,
                      const MicroBatch& batch);

/// One rank's module, in fp32, for an engine to take over. It has two buffers: a constant, and a
/// count of forward passes that differs from rank to rank.
class TestModel {
 public:
  /// `layout` must outlive it.
  TestModel(const ModelLayout& layout, int rank, c10::Device device);

  torch::nn::Module& module() const { return *module_; }
  /// Call it inside Engine::run_forward.
  at::Tensor loss(const MicroBatch& batch);
  /// In the order of the layout.
  const std::vector<at::Tensor>& parameters() const { return parameters_; }
  const at::Tensor& constant() const { return constant_; }
  const at::Tensor& passes() const { return passes_; }

 private:
  const ModelLayout* layout_;
  std::shared_ptr<torch::nn::Module> module_;
  std::vector<at::Tensor> parameters_;
  at::Tensor constant_;
  at::Tensor passes_;
};

}  // namespace derail::props
