#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "model/env/collectives.h"
#include "model/env/log.h"
#include "model/zero/config/config.h"
#include "model/zero/progress.h"

namespace at {
struct Generator;
}
namespace c10 {
struct Device;
}
namespace torch::nn {
class Module;
}

namespace derail {

class Engine;
class EngineCore;
struct EngineParts;
// These are in model/zero/state.h, which is not installed.
struct EngineState;
struct NamedTensor;
struct RestoreTargets;
struct StateSummary;

struct ZeroGradOptions {
  /// Clear in mid-window too.
  bool force = false;
  /// If false, a clearing also fills the gradient buffers with zeros.
  bool set_to_none = true;
};

/// Ends a mode of the engine when it is destroyed. It must not outlive the engine.
class [[nodiscard]] EngineScope {
 public:
  explicit EngineScope(std::function<void()> end) : end_(std::move(end)) {}
  EngineScope(EngineScope&& other) noexcept : end_(std::exchange(other.end_, nullptr)) {}
  EngineScope& operator=(EngineScope&&) = delete;
  ~EngineScope() {
    if (end_) end_();
  }

 private:
  std::function<void()> end_;
};

/// For loops written against an optimizer. Its calls are the engine's own.
class Optimizer {
 public:
  void zero_grad(ZeroGradOptions options = {});
  void step();

 private:
  friend class Engine;
  explicit Optimizer(EngineCore& core) : core_(&core) {}
  EngineCore* core_;
};

/// One rank of ZeRO training, at stage 0, 1, 2 or 3. The module needs no change for any of them.
///
///   auto engine = derail::initialize(model, config, collectives, log);
///   for (auto& batch : loader) {
///     engine.zero_grad();
///     engine.backward(loss(engine.forward(batch)));
///     engine.step();
///   }
///
/// Every rank makes the same calls, from one thread; const ones are free unless they say
/// otherwise. A call that is refused throws UsageError and changes nothing. After a backward(),
/// step() or restore that broke off midway, calls are refused until a restore succeeds.
class Engine {
 public:
  /// Takes over the module's parameters, which must all be on one device. Parameters and buffers
  /// get rank 0's values, and floating parameters the config's dtype; master weights start from the
  /// values before that rounding. `collectives` and `log` must outlive the engine.
  Engine(const torch::nn::Module& module, EngineConfig config, Collectives& collectives, Log& log);
  Engine(const torch::nn::Module& module, EngineConfig config, Collectives& collectives, Log& log,
         EngineParts parts);
  Engine(Engine&&) noexcept;
  Engine& operator=(Engine&&) noexcept;
  ~Engine();

  /// Calls `function` as a forward pass, and returns what it does. At stage 3, parameters can be
  /// used only in here, in backward() and under gather(). Ranks may use different ones.
  template <typename Function>
  auto run_forward(Function&& function) {
    using Result = std::decay_t<std::invoke_result_t<Function>>;
    if constexpr (std::is_void_v<Result>) {
      forward_pass([&] { function(); });
    } else {
      std::optional<Result> result;
      forward_pass([&] { result.emplace(function()); });
      return std::move(*result);
    }
  }
  /// Adds the gradient of `loss` / gas to the window. The engine takes the gradients, so a
  /// parameter's grad() stays undefined.
  void backward(const at::Tensor& loss);
  /// Advances micro_steps. At a boundary, applies what the window holds and clears it.
  void step();
  /// Clears a window that is empty or closed. Anywhere else it does nothing, and warns once.
  void zero_grad(ZeroGradOptions options = {});
  Optimizer& optimizer() { return optimizer_; }

  bool is_gradient_accumulation_boundary() const;
  /// Holds until it is set again.
  void set_gradient_accumulation_boundary(bool is_boundary);
  /// Inside, backward() leaves the window open, and step() and saves are refused. It does not nest.
  EngineScope no_sync();

  /// Makes all parameters, or those given, whole for reading. At stages 0 to 2 they always are.
  EngineScope gather();
  EngineScope gather(const std::vector<at::Tensor>& parameters);
  /// An fp32 copy on the host, in the parameter's shape. Every rank must call it.
  at::Tensor master_weights(std::string_view name) const;
  /// A hash of the master weights of all parameters. Equal weights give an equal hash at any stage
  /// and world size. Every rank must call it.
  std::uint64_t weights_digest() const;

  const EngineConfig& config() const;
  int rank() const;
  int world_size() const;
  c10::Device device() const;
  const Progress& progress() const;
  const Counters& counters() const { return progress().counters; }
  std::int64_t micro_steps() const { return counters().micro_steps; }
  double loss_scale() const { return progress().loss_scale.scale; }
  /// The rate of the next update: for parameters in no group, or for the one named.
  double learning_rate() const;
  double learning_rate(std::string_view name) const;
  /// Before clipping, of this engine's last update that held something. Infinite if it was skipped.
  std::optional<double> gradient_norm() const;

  /// This rank's own generator for host tensors. Checkpoints keep it.
  at::Generator& generator();
  /// Seeds LibTorch's default generator for the device, which Dropout draws from, by rank, and has
  /// checkpoints keep it too. For one rank in a process; call it before any restore.
  void adopt_default_generator();

  // The rest serves save_engine and restore_engine. It is no public interface, and may change.

  /// This rank's share of the state. It changes nothing and uses no collective.
  EngineState state() const;
  /// Refuses a state that does not fit: other parameters, another kind of optimizer, an open window
  /// under another gas. Otherwise the old state is gone, and until finish_restore() the engine
  /// accepts only another begin. It uses no collective.
  RestoreTargets begin_restore(const StateSummary& saved);
  /// The same for weights and buffers alone, to fine-tune from. All else starts afresh.
  RestoreTargets begin_load_weights();
  /// Call it once every rank has filled its targets.
  void finish_restore(const std::vector<NamedTensor>& generators);

 private:
  void forward_pass(const std::function<void()>& function);

  std::unique_ptr<EngineCore> core_;
  Optimizer optimizer_;
};

/// An engine that knows the type of its module, and so can call its forward().
template <typename Module>
class ModuleEngine : public Engine {
 public:
  /// The other arguments are those of Engine.
  template <typename... Arguments>
  explicit ModuleEngine(std::shared_ptr<Module> module, Arguments&&... arguments)
      : Engine(*module, std::forward<Arguments>(arguments)...), module_(std::move(module)) {}

  template <typename... Inputs>
  auto forward(Inputs&&... inputs) {
    return run_forward([&] { return module_->forward(std::forward<Inputs>(inputs)...); });
  }
  Module& module() const { return *module_; }

 private:
  std::shared_ptr<Module> module_;
};

/// `module` is a std::shared_ptr, or a holder such as torch::nn::Sequential.
template <typename Holder>
auto initialize(const Holder& module, EngineConfig config, Collectives& collectives, Log& log) {
  if constexpr (requires { module.ptr(); }) {
    return ModuleEngine(module.ptr(), std::move(config), collectives, log);
  } else {
    return ModuleEngine(module, std::move(config), collectives, log);
  }
}

}  // namespace derail
