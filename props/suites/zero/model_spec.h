#pragma once

// The small models that suites train, as data. docs/scenario.schema.json describes them.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "model/text/json.h"
#include "props/harness/draw.h"

namespace derail::props {

enum class ModelKind : std::uint8_t {
  /// Each weight has one cell for each micro-batch of each rank, and only that one moves it.
  one_hot,
  /// A residual network.
  mlp,
};

/// A weight and a bias.
struct LayerSpec {
  /// The elements of its bias. In an MLP, also the rows of its weight. May be 0.
  std::int64_t size = 1;
  bool frozen = false;
  /// An earlier layer whose weight it shares.
  std::optional<std::size_t> tied_to;
  /// How often a forward pass applies it.
  int uses = 1;
  std::vector<int> unused_on_ranks;
  std::vector<int> unused_in_micro_batches;

  bool operator==(const LayerSpec&) const = default;
};

struct ModelSpec {
  ModelKind kind = ModelKind::one_hot;
  /// The length of an MLP's input.
  std::int64_t width = 2;
  std::vector<LayerSpec> layers = {LayerSpec{}};
  /// Each rank builds the model with values of its own. Rank 0's must win.
  bool ranks_start_apart = false;
  /// For an MLP's weights and data.
  std::uint64_t seed = 0;

  bool operator==(const ModelSpec&) const = default;
};

/// Throws UsageError.
ModelSpec read_model_spec(const JsonView& view);
/// Leaves out what is at its default.
Json to_json(const ModelSpec& spec);
/// `world` and `micro_batches` bound the ranks and micro-batches that skip a layer.
ModelSpec draw_model(Draw& draw, ModelKind kind, int world, int micro_batches);
/// Valid models that are one step simpler.
std::vector<ModelSpec> simpler_models(const ModelSpec& spec);

struct ParameterSpec {
  std::string name;
  std::vector<std::int64_t> shape;
  std::int64_t elements = 0;
  bool trainable = true;
  bool is_bias = false;
};

/// Indices of parameters.
struct LayerParameters {
  std::size_t weight = 0;
  std::size_t bias = 0;
};

/// The parameters that a ModelSpec comes to.
struct ModelLayout {
  /// `world` and `micro_batches` size a one-hot weight, whose cell for micro-batch m of rank r is
  /// m * world + r.
  ModelLayout(ModelSpec model, int world_size, int micro_batches);

  /// The layers that a forward pass applies, in order.
  std::vector<std::size_t> path(int rank, int micro_batch) const;
  std::int64_t trainable_elements() const;

  ModelSpec spec;
  int world = 1;
  /// A tied weight is here once.
  std::vector<ParameterSpec> parameters;
  std::vector<LayerParameters> layers;
};

/// The elements of each parameter.
using Weights = std::vector<std::vector<float>>;

Weights initial_weights(const ModelLayout& layout, int rank);

/// Values in [-1, 1) that depend on `keys` alone.
std::vector<float> seeded_values(std::int64_t count, std::initializer_list<std::uint64_t> keys);

}  // namespace derail::props
