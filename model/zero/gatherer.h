#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "model/zero/context.h"
#include "model/zero/forecast.h"
#include "model/zero/gradients.h"
#include "model/zero/interception.h"
#include "model/zero/weights.h"

namespace derail {

enum class Pass : std::uint8_t { none, forward, backward };

/// Stage 3: gathers each layer for the operators that read it, and frees it when they move on.
///
/// Ranks may use different layers, but must post the same collectives. So they agree in *rounds*.
/// In a round each rank says which layers it wants, how many gradient buckets it has ready, and
/// whether its pass is over. All then gather every wanted layer, and reduce the buckets that all
/// have ready. A rank whose pass is over serves rounds until everyone's is.
class Gatherer final : private LayerUser {
 public:
  /// Makes each parameter of a layer a view with no memory behind it.
  Gatherer(const EngineContext& context, const Weights& weights, Gradients& gradients);

  void begin_pass(Pass pass);
  /// In a backward pass, lets the buckets that have become ready be reduced.
  void offer_gradients();
  void end_pass();
  /// Ends a pass that threw, with no collective.
  void abandon_pass() noexcept;

  /// Keeps layers gathered until as many calls of unpin(). It takes effect in gather_pinned().
  void pin(std::span<const std::size_t> layers);
  void unpin(std::span<const std::size_t> layers) noexcept;
  void gather_pinned();
  /// Drops all gathered copies, which an update or a restore has made stale.
  void invalidate();

 private:
  struct Copy {
    at::Tensor memory;
    std::vector<std::unique_ptr<Work>> arriving;
  };
  struct Layer {
    std::unique_ptr<DetachableStorage> storage;
    std::optional<Copy> copy;
    int pins = 0;
  };

  void before_use(std::span<const std::size_t> layers) override;
  /// Returns whether every rank's pass is over.
  bool run_round(std::span<const std::size_t> wanted, bool pass_is_over);
  void serve_rounds(std::span<const std::size_t> wanted);
  Copy start_gather(std::size_t layer);
  void make_usable(std::size_t layer);
  /// The latest layers of this forward pass that fit in `elements`, which backward wants first.
  std::vector<std::size_t> worth_keeping(std::int64_t elements) const;
  void free_all_but(std::span<const std::size_t> kept);
  void recycle(Copy copy);
  at::Tensor take_memory(std::int64_t size);
  Forecast& forecast() { return pass_ == Pass::forward ? forward_ : *backward_; }

  const EngineContext& context_;
  const Weights& weights_;
  Gradients& gradients_;
  /// By group. Those of resident groups are unused.
  std::vector<Layer> layers_;
  /// The layers that have a copy.
  std::vector<std::size_t> live_;
  /// The memory of freed layers, for the next ones.
  std::vector<at::Tensor> spare_;
  Forecast forward_;
  std::optional<Forecast> backward_;

  Pass pass_ = Pass::none;
  /// What the latest operator read.
  std::vector<std::size_t> in_use_;
  /// Whether that was in a forward pass that autograd records.
  bool backward_follows_ = false;
  std::size_t offered_ = 0;
};

}  // namespace derail
