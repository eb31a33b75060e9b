#pragma once

#include <ATen/core/Generator.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "model/zero/context.h"
#include "model/zero/engine.h"
#include "model/zero/gatherer.h"
#include "model/zero/gradients.h"
#include "model/zero/module_access.h"
#include "model/zero/parts.h"
#include "model/zero/recycler.h"
#include "model/zero/updater.h"
#include "model/zero/weights.h"

namespace derail {

/// What is behind an Engine and its Optimizer. It never moves, so hooks can point at it.
class EngineCore {
 public:
  EngineCore(const torch::nn::Module& module, EngineConfig config, Collectives& collectives,
             Log& log, EngineParts parts);
  EngineCore(const EngineCore&) = delete;
  EngineCore& operator=(const EngineCore&) = delete;

  // Training, in core.cc.
  void forward(const std::function<void()>& function);
  void backward(const at::Tensor& loss);
  void step();
  void zero_grad(Caller caller, ZeroGradOptions options);
  void set_boundary(bool is_boundary);
  EngineScope no_sync();
  EngineScope gather(const std::vector<at::Tensor>& parameters);

  const EngineContext& context() const { return context_; }
  std::optional<double> gradient_norm() const { return gradient_norm_; }

  // Reading and restoring state, in state.cc.
  std::size_t index_of(std::string_view name) const;
  at::Tensor master_weights(std::string_view name) const;
  std::uint64_t weights_digest() const;
  at::Generator& generator() { return generator_; }
  void adopt_default_generator();
  EngineState state() const;
  RestoreTargets begin_restore(const StateSummary& saved);
  RestoreTargets begin_load_weights();
  void finish_restore(const std::vector<NamedTensor>& generators);

 private:
  enum class Condition : std::uint8_t { sound, restoring, broken };

  void require_sound(std::string_view call) const;
  void require_no_pass(std::string_view call) const;
  /// Sound, in no pass, and outside no_sync.
  void require_at_rest(std::string_view call) const;
  void require_frozen_stay_frozen() const;
  /// Runs a pass, and ends it also if `body` throws.
  void run_pass(Pass pass, const std::function<void()>& body);
  void on_gradient(std::size_t parameter);
  void update();
  void report_skip(double next_scale);
  void refresh_gathered();

  void require_restorable() const;
  void seed_generators();
  std::vector<Piece> pieces(Extent Bucket::* extent, int moments) const;
  RestoreTargets start_over(const Progress& progress, std::vector<std::int64_t> steps, int moments);

  Log& log_;
  EngineParts parts_;
  EngineContext context_;
  Weights weights_;
  Gradients gradients_;
  /// Only if some parameter is not resident.
  std::unique_ptr<Gatherer> gatherer_;
  Updater updater_;
  Recycler recycler_;
  GradientHooks hooks_;
  at::Generator generator_;
  std::optional<at::Generator> default_generator_;

  Condition condition_ = Condition::sound;
  Pass pass_ = Pass::none;
  bool in_no_sync_ = false;
  int gather_scopes_ = 0;
  bool warned_of_zero_grad_ = false;
  bool warned_of_no_gradient_ = false;
  bool warned_of_smallest_scale_ = false;
  std::optional<double> gradient_norm_;
};

}  // namespace derail
