#include "model/zero/module_access.h"

#include <ATen/ops/full.h>
#include <c10/core/AutogradState.h>
#include <c10/util/ScopeExit.h>
#include <fmt/format.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/function_hook.h>
#include <torch/csrc/autograd/variable.h>
#include <torch/nn/module.h>

#include <algorithm>
#include <limits>
#include <unordered_map>
#include <unordered_set>

#include "model/env/error.h"
#include "model/zero/interception.h"

namespace derail {
namespace {

namespace autograd = torch::autograd;

class Hook final : public autograd::PostAccumulateGradHook {
 public:
  Hook(const std::function<void(std::size_t)>& callback, std::size_t parameter)
      : callback_(callback), parameter_(parameter) {}
  void operator()(const at::Tensor& /*parameter*/) override { callback_(parameter_); }
  bool calls(const std::function<void(std::size_t)>& callback) const {
    return &callback == &callback_;
  }

 private:
  const std::function<void(std::size_t)>& callback_;
  std::size_t parameter_;
};

void check_parameters(const ModuleContents& module) {
  std::unordered_map<const void*, std::size_t> by_memory;
  for (std::size_t index = 0; index < module.parameters.size(); ++index) {
    const at::Tensor& tensor = module.parameters[index];
    const std::string& name = module.infos[index].name;
    if (is_intercepted(tensor)) {
      throw UsageError(fmt::format(
          "parameter \"{}\" was sharded by another stage 3 engine. Build the module anew.", name));
    }
    if (tensor.layout() != at::kStrided || tensor.is_meta() || !tensor.is_leaf()) {
      throw UsageError(fmt::format(
          "parameter \"{}\" is sparse, has no data, or is computed from other tensors.", name));
    }
    if (tensor.device() != module.device) {
      throw UsageError(fmt::format(
          "parameter \"{}\" is on {}, but \"{}\" is on {}. Move the module to one device.", name,
          tensor.device().str(), module.infos.front().name, module.device.str()));
    }
    if (tensor.numel() == 0) continue;
    const auto [first, is_new] = by_memory.emplace(tensor.const_data_ptr(), index);
    if (!is_new) {
      throw UsageError(
          fmt::format("parameters \"{}\" and \"{}\" are two tensors over the same memory. To tie "
                      "them, use one tensor in both places.",
                      module.infos[first->second].name, name));
    }
  }
}

}  // namespace

ModuleContents read_module(const torch::nn::Module& module) {
  ModuleContents contents;
  std::unordered_set<const c10::TensorImpl*> seen_buffers;
  const auto add_buffer = [&](const std::string& name, const at::Tensor& tensor) {
    if (seen_buffers.insert(tensor.unsafeGetTensorImpl()).second) {
      contents.buffers.push_back({name, tensor});
    }
  };
  std::unordered_map<const c10::TensorImpl*, std::size_t> index_of;
  for (const auto& item : module.named_parameters()) {
    const at::Tensor& tensor = item.value();
    if (tensor.is_complex()) {
      throw UsageError(
          fmt::format("parameter \"{}\" is complex. Store it as two real numbers.", item.key()));
    }
    if (!tensor.is_floating_point()) {
      add_buffer(item.key(), tensor);
      continue;
    }
    const auto [at, is_new] = index_of.emplace(tensor.unsafeGetTensorImpl(), contents.infos.size());
    if (!is_new) {
      contents.infos[at->second].aliases.push_back(item.key());
      continue;
    }
    contents.infos.push_back(
        {.name = item.key(), .shape = tensor.sizes().vec(), .trainable = tensor.requires_grad()});
    contents.parameters.push_back(tensor);
  }
  for (const auto& item : module.named_buffers()) add_buffer(item.key(), item.value());
  if (contents.parameters.empty()) {
    throw UsageError(
        "the module has no parameters. Use register_parameter() and register_module() for each.");
  }
  contents.device = contents.parameters.front().device();
  check_parameters(contents);
  return contents;
}

GradientHooks::GradientHooks(const ModuleContents& module,
                             std::function<void(std::size_t)> on_gradient)
    : module_(module), on_gradient_(std::move(on_gradient)) {
  for (std::size_t index = 0; index < module.parameters.size(); ++index) {
    if (!module.infos[index].trainable) continue;
    module.parameters[index].mutable_grad().reset();
    autograd::impl::set_post_acc_grad_hooks(module.parameters[index],
                                            std::make_unique<Hook>(on_gradient_, index));
  }
}

GradientHooks::~GradientHooks() {
  for (std::size_t index = 0; index < module_.parameters.size(); ++index) {
    if (!module_.infos[index].trainable) continue;
    // A later engine may have taken the module over.
    auto& slot = autograd::impl::post_acc_grad_hooks(module_.parameters[index]);
    const auto* hook = dynamic_cast<const Hook*>(slot.get());
    if (hook != nullptr && hook->calls(on_gradient_)) slot.reset();
  }
}

std::vector<std::size_t> unreachable_parameters(const ModuleContents& module,
                                                const at::Tensor& loss) {
  std::unordered_set<const autograd::Node*> reached;
  std::vector<const autograd::Node*> unvisited;
  const auto reach = [&](const autograd::Edge& edge) {
    if (edge.function && reached.insert(edge.function.get()).second) {
      unvisited.push_back(edge.function.get());
    }
  };
  const autograd::Edge root = autograd::impl::gradient_edge(loss);
  reach(root);
  while (!unvisited.empty()) {
    const autograd::Node* node = unvisited.back();
    unvisited.pop_back();
    for (const autograd::Edge& edge : node->next_edges()) reach(edge);
  }

  std::vector<std::size_t> unreachable;
  for (std::size_t index = 0; index < module.parameters.size(); ++index) {
    if (module.infos[index].trainable &&
        !reached.contains(
            autograd::impl::try_get_grad_accumulator(module.parameters[index]).get())) {
      unreachable.push_back(index);
    }
  }
  // A custom Function may run a backward pass of its own, as activation checkpointing does.
  const auto is_custom = [](const autograd::Node* node) {
    return node->name().find("CppNode") != std::string::npos;
  };
  if (!unreachable.empty() && std::ranges::any_of(reached, is_custom)) return {};
  return unreachable;
}

void run_backward(const at::Tensor& loss, double factor) {
  if (!loss.requires_grad()) return;
  c10::AutogradState& state = c10::AutogradState::get_tls_state();
  const auto restore = c10::make_scope_exit([&, before = state.get_multithreading_enabled()] {
    state.set_multithreading_enabled(before);
  });
  state.set_multithreading_enabled(false);
  // A factor too large for the loss's dtype must become inf, where at::full would throw.
  if (factor > std::numeric_limits<float>::max()) factor = std::numeric_limits<double>::infinity();
  const at::ScalarType wide = loss.scalar_type() == at::kDouble ? at::kDouble : at::kFloat;
  loss.backward(at::full(loss.sizes(), factor, loss.options().dtype(wide)).to(loss.scalar_type()));
}

}  // namespace derail
