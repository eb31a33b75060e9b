#include "props/suites/zero/model_spec.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "model/env/hash.h"

namespace derail::props {
namespace {

constexpr std::size_t kMaxLayers = 40;
constexpr std::size_t kMaxListed = 1024;
constexpr std::int64_t kMaxSize = 256;
/// With kMaxLayers, this keeps a one-hot gradient a whole number that bf16 can hold.
constexpr std::int64_t kMaxUses = 4;

std::vector<int> read_numbers(const JsonView& object, std::string_view key) {
  std::vector<int> numbers;
  if (const auto list = object.find(key)) {
    for (const JsonView& item : list->items(kMaxListed)) {
      numbers.push_back(static_cast<int>(item.integer(0, std::numeric_limits<int>::max())));
    }
  }
  return numbers;
}

LayerSpec read_layer(const JsonView& view, std::size_t index) {
  view.allow_only(
      {"size", "frozen", "tied_to", "uses", "unused_on_ranks", "unused_in_micro_batches"});
  LayerSpec layer{.size = view.integer_or("size", 1, 0, kMaxSize),
                  .frozen = view.boolean_or("frozen", false),
                  .uses = static_cast<int>(view.integer_or("uses", 1, 0, kMaxUses)),
                  .unused_on_ranks = read_numbers(view, "unused_on_ranks"),
                  .unused_in_micro_batches = read_numbers(view, "unused_in_micro_batches")};
  if (const auto tie = view.find("tied_to")) {
    layer.tied_to = tie->integer(0);
    if (layer.tied_to >= index) tie->fail("a layer can be tied only to an earlier one.");
  }
  return layer;
}

Json to_json(const LayerSpec& layer) {
  Json json = {{"size", layer.size}};
  if (layer.frozen) json["frozen"] = true;
  if (layer.tied_to) json["tied_to"] = *layer.tied_to;
  if (layer.uses != 1) json["uses"] = layer.uses;
  if (!layer.unused_on_ranks.empty()) json["unused_on_ranks"] = layer.unused_on_ranks;
  if (!layer.unused_in_micro_batches.empty()) {
    json["unused_in_micro_batches"] = layer.unused_in_micro_batches;
  }
  return json;
}

bool has_something_to_train(const ModelSpec& spec) {
  return ModelLayout(spec, 1, 1).trainable_elements() > 0;
}

std::vector<int> draw_subset(Draw& draw, int count) {
  std::vector<int> subset;
  for (int number = 0; number < std::min<int>(count, kMaxListed); ++number) {
    if (draw.chance(0.5)) subset.push_back(number);
  }
  return subset;
}

ModelSpec without_layer(ModelSpec spec, std::size_t index) {
  spec.layers.erase(spec.layers.begin() + static_cast<std::ptrdiff_t>(index));
  for (LayerSpec& layer : spec.layers) {
    if (layer.tied_to == index) layer.tied_to.reset();
    if (layer.tied_to > index) --*layer.tied_to;
  }
  return spec;
}

}  // namespace

ModelSpec read_model_spec(const JsonView& view) {
  view.allow_only({"kind", "width", "layers", "ranks_start_apart", "seed"});
  ModelSpec spec;
  if (const auto kind = view.find("kind")) {
    spec.kind = static_cast<ModelKind>(kind->one_of({"one-hot", "mlp"}));
  }
  spec.width = view.integer_or("width", spec.width, 1, kMaxSize);
  spec.ranks_start_apart = view.boolean_or("ranks_start_apart", false);
  spec.seed = view.integer_or("seed", 0, 0, std::numeric_limits<std::int64_t>::max());
  if (const auto layers = view.find("layers")) {
    spec.layers.clear();
    for (const JsonView& layer : layers->items(kMaxLayers)) {
      spec.layers.push_back(read_layer(layer, spec.layers.size()));
    }
    if (!has_something_to_train(spec)) {
      layers->fail("there is nothing to train. Add a layer that is neither frozen nor empty.");
    }
  }
  return spec;
}

Json to_json(const ModelSpec& spec) {
  const ModelSpec usual;
  Json json = Json::object();
  if (spec.kind == ModelKind::mlp) json["kind"] = "mlp";
  if (spec.width != usual.width) json["width"] = spec.width;
  if (spec.ranks_start_apart) json["ranks_start_apart"] = true;
  if (spec.seed != 0) json["seed"] = spec.seed;
  if (spec.layers != usual.layers) {
    for (const LayerSpec& layer : spec.layers) json["layers"].push_back(to_json(layer));
  }
  return json;
}

ModelSpec draw_model(Draw& draw, ModelKind kind, int world, int micro_batches) {
  const auto uses = [&](std::string_view feature, double probability) {
    return draw.allows(feature) && draw.chance(probability);
  };
  ModelSpec spec{.kind = kind, .ranks_start_apart = uses("ranks start apart", 0.4)};
  if (kind == ModelKind::mlp) {
    spec.width = draw.small(1, 7);
    spec.seed = draw.between(0, 999);
  }
  // A few have more parameters than a word has bits.
  spec.layers.resize(draw.chance(0.01) ? draw.between(33, 36) : 1 + draw.weighted({4, 5, 2, 1}));
  for (std::size_t index = 0; index < spec.layers.size(); ++index) {
    LayerSpec& layer = spec.layers[index];
    // A few are long enough to cross the edges of vectorised loops.
    layer.size = uses("empty parameters", 0.1) ? 0 : draw.small(1, draw.chance(0.1) ? 70 : 9);
    layer.frozen = uses("frozen parameters", 0.12);
    if (index > 0 && uses("tied weights", 0.25)) {
      layer.tied_to = draw.between(0, static_cast<std::int64_t>(index) - 1);
    }
    if (uses("repeated layers", 0.12)) layer.uses = 2;
    if (uses("unused parameters", 0.03)) layer.uses = 0;
    if (uses("unused parameters", 0.12)) layer.unused_on_ranks = draw_subset(draw, world);
    if (uses("unused parameters", 0.15)) {
      layer.unused_in_micro_batches = draw_subset(draw, micro_batches);
    }
  }
  if (!has_something_to_train(spec)) spec.layers.emplace_back();
  return spec;
}

std::vector<ModelSpec> simpler_models(const ModelSpec& spec) {
  std::vector<ModelSpec> models;
  const auto add = [&](const auto& change) {
    ModelSpec model = spec;
    change(model);
    if (model != spec && has_something_to_train(model)) models.push_back(std::move(model));
  };
  add([](ModelSpec& model) { model = {}; });
  add([](ModelSpec& model) { model = {.kind = model.kind, .seed = model.seed}; });
  add([](ModelSpec& model) { model.ranks_start_apart = false; });
  add([](ModelSpec& model) { model.seed = 0; });
  add([](ModelSpec& model) { model.width = ModelSpec{}.width; });
  for (std::size_t index = 0; index < spec.layers.size(); ++index) {
    add([&](ModelSpec& model) { model = without_layer(model, index); });
    const auto add_for_layer = [&](const auto& change) {
      add([&](ModelSpec& model) { change(model.layers[index]); });
    };
    add_for_layer([](LayerSpec& layer) { layer = {}; });
    add_for_layer([](LayerSpec& layer) { layer.size = std::max<std::int64_t>(1, layer.size / 2); });
    add_for_layer([](LayerSpec& layer) { layer.frozen = false; });
    add_for_layer([](LayerSpec& layer) { layer.tied_to.reset(); });
    add_for_layer([](LayerSpec& layer) { layer.uses = 1; });
    add_for_layer([](LayerSpec& layer) { layer.unused_on_ranks.clear(); });
    add_for_layer([](LayerSpec& layer) { layer.unused_in_micro_batches.clear(); });
  }
  return models;
}

ModelLayout::ModelLayout(ModelSpec model, int world_size, int micro_batches)
    : spec(std::move(model)), world(world_size) {
  const bool mlp = spec.kind == ModelKind::mlp;
  for (const LayerSpec& layer : spec.layers) {
    const auto add = [&](bool is_bias, std::int64_t rows, std::int64_t columns) {
      parameters.push_back(
          {.name = fmt::format("layers.{}.{}", layers.size(), is_bias ? "bias" : "weight"),
           .shape = {rows, columns},
           .elements = rows * columns,
           .trainable = !layer.frozen,
           .is_bias = is_bias});
      return parameters.size() - 1;
    };
    std::size_t weight = 0;
    if (layer.tied_to) {
      weight = layers[*layer.tied_to].weight;
    } else {
      weight = mlp ? add(false, layer.size, spec.width)
                   : add(false, std::max(1, micro_batches), world_size);
    }
    const std::size_t bias = add(true, mlp ? parameters[weight].shape[0] : layer.size, 1);
    layers.push_back({.weight = weight, .bias = bias});
  }
}

std::vector<std::size_t> ModelLayout::path(int rank, int micro_batch) const {
  // A second use comes after the other layers, by when stage 3 has freed the first.
  std::vector<std::size_t> path;
  for (int use = 0; use < kMaxUses; ++use) {
    for (std::size_t index = 0; index < spec.layers.size(); ++index) {
      const LayerSpec& layer = spec.layers[index];
      if (use < layer.uses && std::ranges::count(layer.unused_on_ranks, rank) == 0 &&
          std::ranges::count(layer.unused_in_micro_batches, micro_batch) == 0) {
        path.push_back(index);
      }
    }
  }
  return path;
}

std::int64_t ModelLayout::trainable_elements() const {
  std::int64_t total = 0;
  for (const ParameterSpec& parameter : parameters) {
    if (parameter.trainable) total += parameter.elements;
  }
  return total;
}

Weights initial_weights(const ModelLayout& layout, int rank) {
  const std::uint64_t owner = layout.spec.ranks_start_apart ? rank : 0;
  Weights weights;
  for (const ParameterSpec& parameter : layout.parameters) {
    // Cells start at 0, from where a move of any size is exact.
    if (layout.spec.kind == ModelKind::one_hot && !parameter.is_bias && owner == 0) {
      weights.emplace_back(parameter.elements, 0.0F);
    } else {
      weights.push_back(
          seeded_values(parameter.elements, {layout.spec.seed, owner, weights.size()}));
    }
  }
  return weights;
}

std::vector<float> seeded_values(std::int64_t count, std::initializer_list<std::uint64_t> keys) {
  constexpr int kBits = std::numeric_limits<float>::digits;
  std::uint64_t state = 0;
  for (const std::uint64_t key : keys) state = hash_bytes("key", state + key);
  std::vector<float> values(count);
  for (float& value : values) {
    state = hash_bytes("value", state);
    value = std::ldexp(static_cast<float>(state >> (64 - kBits)), 1 - kBits) - 1;
  }
  return values;
}

}  // namespace derail::props
