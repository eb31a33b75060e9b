#pragma once

// Models and ranks for the engine's tests. Only rig.cc pays for the headers of torch::nn.

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "model/zero/engine.h"
#include "model/zero/state.h"

namespace derail::testing {

using RankMain = std::function<void(Collectives& collectives, Log& log)>;

/// Runs simulated ranks, expects all to return, and gives the warnings that they logged.
std::vector<std::string> run_ranks(int world_size, const RankMain& main);

/// Values in [-1, 1] that depend on `seed` alone.
at::Tensor noise(at::IntArrayRef shape, std::uint64_t seed);

/// Plain SGD at lr 1, small buckets, and at stage 3 nothing persistent.
EngineConfig plain_config(int stage);

/// A module that is only its tensors. A name is "layer.tensor".
class Net {
 public:
  Net();
  at::Tensor parameter(const std::string& name, at::Tensor values, bool trainable = true);
  at::Tensor buffer(const std::string& name, at::Tensor values);
  const torch::nn::Module& module() const { return *root_; }

 private:
  std::shared_ptr<torch::nn::Module> root_;
};

/// Square linear layers with tanh between them.
class Mlp : public Net {
 public:
  Mlp(int layers, std::int64_t width, std::uint64_t seed = 0);
  at::Tensor layer(std::size_t index, const at::Tensor& input) const;
  at::Tensor loss(at::Tensor input) const;

  std::vector<at::Tensor> weights;
  std::vector<at::Tensor> biases;
};

std::vector<NamedTensor> named_parameters(const torch::nn::Module& module);

/// Mixed-precision training in one process, on torch::optim. It shares no code with the engine.
class Unsharded {
 public:
  /// Casts the module's parameters to the config's dtype. The loss scale must be static.
  Unsharded(const torch::nn::Module& module, const EngineConfig& config, int world_size);
  ~Unsharded();
  /// One rank's micro-batch.
  void backward(const at::Tensor& loss);
  void update();
  /// In fp32, in the order of named_parameters().
  const std::vector<NamedTensor>& masters() const;

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

/// Unsharded::masters() as one flat tensor, and the same from an engine.
at::Tensor flat_masters(const Unsharded& oracle);
at::Tensor flat_masters(const Engine& engine, const Unsharded& oracle);

/// Trains a torch::nn::Sequential of stock layers through initialize(), and gives each loss.
std::vector<float> train_stock_layers(const EngineConfig& config, Collectives& collectives,
                                      Log& log);

/// `function(input)` with nothing saved: backward runs it again, in a nested pass.
at::Tensor checkpointed(const std::function<at::Tensor(const at::Tensor&)>& function,
                        const at::Tensor& input);

}  // namespace derail::testing
