#include "props/tools/run/model_shapes.h"

#include <algorithm>

namespace derail::props::job {
namespace {

/// An export may transpose a tensor, or drop its dimensions of 1.
sim::job::Shape sorted_sides(sim::job::Shape shape) {
  std::erase(shape, 1);
  std::ranges::sort(shape);
  return shape;
}

}  // namespace

ModelShapes::ModelShapes(const sim::job::JobLog& log) {
  for (const sim::job::RankLog& rank : log.ranks) {
    for (const sim::job::Shape& shape : rank.setup.shapes) shapes_.insert(sorted_sides(shape));
    for (const auto& step : rank.steps) totals_.insert(step.size);
  }
}

bool ModelShapes::has(const sim::job::SavedTensor& tensor) const {
  const sim::job::Shape sides = sorted_sides(tensor.shape);
  if (sides.size() > 1) return shapes_.contains(sides);
  // A list of losses may be as long as a bias.
  const bool is_named = tensor.key.ends_with("weight") || tensor.key.ends_with("bias");
  return (is_named && shapes_.contains(sides)) ||
         (tensor.is_float && tensor.sketch.size > 1 && totals_.contains(tensor.sketch.size));
}

}  // namespace derail::props::job
