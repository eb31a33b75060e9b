#include "props/tools/run/checks/same_as/merged.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "props/tools/run/checks/gradients/least_squares.h"
#include "props/tools/run/checks/same_as/products.h"

namespace derail::props::job {
namespace {

using sim::job::OptimizerStep;

constexpr double kSameScale = 0.03;
/// Below this share of the mean, the merged form may lack that backward's samples.
constexpr double kLeastWeight = 0.05;
constexpr std::size_t kLeastNumbersForEachBackward = 4;

const sim::job::Setup& setup_of(const WholeModel& job) { return job.ranks()[0].setup; }

/// The blocks that `like` knows, of each of its parameters in turn.
Vector as_vector(const sim::job::Sketches& sketches, const sim::job::Sketches& like) {
  Vector numbers;
  for (const auto& [name, model] : like) {
    const auto own = sketches.find(name);
    const double weight = std::sqrt(elements_in_block(model));
    for (std::size_t block = 0; block < model.values.size(); ++block) {
      if (!model.known[block]) continue;
      numbers.push_back(own == sketches.end() ? 0 : weight * own->second.values[block]);
    }
  }
  return numbers;
}

}  // namespace

bool framework_owns_loop(const WholeModel& job) { return setup_of(job).micro_batch > 0; }

bool has_regular_window(const WholeModel& job, std::int64_t update) {
  return std::ranges::all_of(job.ranks(), [&](const sim::job::RankLog& rank) {
    const auto step = std::ranges::find(rank.steps, update, &OptimizerStep::update);
    if (step == rank.steps.end()) return false;
    const OptimizerStep& first = rank.steps[0];
    // Accelerate, Lightning and DeepSpeed weight a short window as a full one, by design.
    const bool is_full = step->micro_batches == setup_of(job).accumulation;
    return (is_full || framework_owns_loop(job)) && step->micro_batches > 0 &&
           std::ssize(step->samples) % step->micro_batches == 0 &&
           std::ssize(step->samples) * first.micro_batches ==
               std::ssize(first.samples) * step->micro_batches;
  });
}

bool must_share_schedule(const WholeModel& job, const WholeModel& merged) {
  const auto drops_last = [](const OptimizerStep& step) {
    return !step.loader || step.loader->facts.drops_last;
  };
  return framework_owns_loop(job) && job.ranks().size() == merged.ranks().size() &&
         std::ranges::none_of(job.ranks()[0].steps, drops_last);
}

bool is_scale_of_own_sum(const WholeModel& job, const WholeModel& merged, double factor) {
  const auto gas = static_cast<double>(setup_of(job).accumulation);
  const double ranks =
      static_cast<double>(job.ranks().size()) / static_cast<double>(merged.ranks().size());
  return !framework_owns_loop(job) &&
         std::ranges::any_of(std::array{gas, ranks, gas * ranks}, [&](double growth) {
           return std::abs(factor * growth - 1) <= kSameScale;
         });
}

std::optional<std::vector<double>> weights_of_backwards(const WholeModel& job, std::int64_t update,
                                                        const sim::job::Sketches& merged,
                                                        double most_residual) {
  std::vector<Vector> columns;
  for (const sim::job::RankLog& rank : job.ranks()) {
    for (const auto& backward : std::ranges::equal_range(rank.gradients.backwards, update, {},
                                                         &sim::job::Backward::update)) {
      sim::job::Sketches named;
      for (const auto& [own, sketch] : backward.gradients) {
        if (!sketch.is_finite()) return std::nullopt;
        named[job.name_of(own)] = sketch;
      }
      columns.push_back(as_vector(named, merged));
    }
  }
  const Vector target = as_vector(merged, merged);
  if (columns.empty() || target.size() < kLeastNumbersForEachBackward * columns.size()) {
    return std::nullopt;
  }
  Fit fit = least_squares(columns, target);
  const double mean =
      std::reduce(fit.weights.begin(), fit.weights.end()) / static_cast<double>(fit.weights.size());
  for (double& weight : fit.weights) weight /= mean;
  const bool has_all =
      std::ranges::all_of(fit.weights, [](double weight) { return weight > kLeastWeight; });
  if (!has_all || !(fit.residual <= most_residual * norm(target))) return std::nullopt;
  return fit.weights;
}

}  // namespace derail::props::job
