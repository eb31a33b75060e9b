#pragma once

// What one run of the zero suite does. docs/scenario.schema.json gives its JSON.

#include <cstdint>
#include <vector>

#include "model/text/json.h"
#include "model/zero/config/config.h"
#include "props/harness/draw.h"
#include "props/suites/window/contract.h"
#include "props/suites/window/ops.h"
#include "props/suites/zero/model_spec.h"

namespace derail::props {

struct SearchSpace;

inline constexpr int kMaxWorld = 1024;

/// Where each backward:inf strikes.
struct OverflowSpec {
  enum class Value : std::uint8_t { inf, negative_inf, nan };

  int rank = 0;
  /// Counts through the trainable parameters, and wraps around.
  std::int64_t element = 0;
  Value value = Value::inf;

  bool operator==(const OverflowSpec&) const = default;
};

/// Calls that a training script makes between its ops, and that must change nothing.
enum class Aside : std::uint8_t {
  none,
  /// A forward pass that no backward follows.
  forward,
  forward_no_grad,
  gather,
  gather_first,
  /// A gather that lasts through the op.
  gather_throughout,
  /// The master weights, and their digest.
  read_weights,
  /// Only before a restore, which must undo it.
  train_before_restore,
};

struct ZeroWorkload {
  Ops ops;
  int world = 2;
  EngineConfig config;
  ModelSpec model;
  OverflowSpec overflow;
  /// Before each op.
  Aside aside = Aside::none;
};

/// Throws UsageError.
ZeroWorkload read_zero_workload(const JsonView& view);
/// Leaves out what is at its default, or has no effect.
Json to_json(const ZeroWorkload& workload);

/// Around a config, only what it leaves open varies, and the sizes that a tiny model would never
/// reach.
ZeroWorkload draw_zero_workload(Draw& draw, const SearchSpace& space);
/// Any stage, dtype, optimizer and schedule, with sizes to suit a tiny model.
EngineConfig draw_engine_config(Draw& draw);
std::vector<ZeroWorkload> simpler_workloads(const ZeroWorkload& workload);
std::vector<EngineConfig> simpler_configs(const EngineConfig& config);

/// A workload made ready to run.
struct ZeroPlan {
  /// Throws UsageError if it is too large.
  explicit ZeroPlan(ZeroWorkload wanted);

  bool one_hot() const { return workload.model.kind == ModelKind::one_hot; }

  /// For a one-hot model, with SGD at lr 1 and nothing else in the update.
  ZeroWorkload workload;
  ModelLayout layout;
  /// An MLP may overflow where this does not foresee it.
  Prediction prediction;
  /// For each micro-batch of a one-hot model, the size of its input: the inverse of its loss scale,
  /// so that the scaled gradient is a small whole number and fp16 neither rounds nor overflows.
  std::vector<double> amplitudes;
};

}  // namespace derail::props
