#pragma once

// All that the engine needs from torch::nn and from autograd's internals.

#include <cstddef>
#include <functional>
#include <vector>

#include "model/zero/context.h"

namespace torch::nn {
class Module;
}

namespace derail {

/// Throws UsageError for a module that no engine can train.
ModuleContents read_module(const torch::nn::Module& module);

/// While it lives, `on_gradient` is called with the index of each trainable parameter whose grad()
/// autograd has just set.
class GradientHooks {
 public:
  GradientHooks(const ModuleContents& module, std::function<void(std::size_t)> on_gradient);
  GradientHooks(const GradientHooks&) = delete;
  GradientHooks& operator=(const GradientHooks&) = delete;
  ~GradientHooks();

 private:
  const ModuleContents& module_;
  std::function<void(std::size_t)> on_gradient_;
};

/// Trainable parameters that are sure to get no gradient from `loss`.
std::vector<std::size_t> unreachable_parameters(const ModuleContents& module,
                                                const at::Tensor& loss);

/// The backward pass of `loss` * `factor`, with every hook on the calling thread.
void run_backward(const at::Tensor& loss, double factor);

}  // namespace derail
