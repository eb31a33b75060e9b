#include "props/tools/run/difference.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <span>

#include "model/text/words.h"
#include "props/tools/run/resume_advice.h"

namespace derail::props::job {
namespace {

using sim::job::JobLog;
using sim::job::OptimizerStep;

constexpr std::size_t kMostUpdatesShown = 200;

/// In the order in which they enter an update, so that a cause comes before its consequences.
enum class Part : std::uint8_t {
  weights,
  buffers,
  batches,
  generators,
  inputs,
  outputs,
  rates,
  optimizer,
  gradients,
};

struct FirstDifference {
  std::int64_t update = 0;
  Part part = Part::weights;
  std::size_t rank = 0;
  const OptimizerStep* expected = nullptr;
  const OptimizerStep* actual = nullptr;
};

Part differing_part(const OptimizerStep& expected, const OptimizerStep& actual, bool with_buffers) {
  if (expected.before != actual.before) return Part::weights;
  if (with_buffers && expected.buffers != actual.buffers) return Part::buffers;
  if (expected.batches != actual.batches) return Part::batches;
  if (expected.outputs != actual.outputs && expected.generators != actual.generators) {
    return Part::generators;
  }
  if (expected.inputs != actual.inputs) return Part::inputs;
  if (expected.outputs != actual.outputs) return Part::outputs;
  if (expected.rates != actual.rates) return Part::rates;
  return expected.optimizer != actual.optimizer ? Part::optimizer : Part::gradients;
}

std::optional<FirstDifference> first_on_rank(std::span<const OptimizerStep> expected,
                                             std::span<const OptimizerStep> actual,
                                             std::size_t rank) {
  // DDP broadcasts rank 0's buffers, and other ranks may keep their own on purpose.
  const bool with_buffers = rank == 0;
  std::optional<FirstDifference> harmless;
  for (std::size_t i = 0; i < std::min(expected.size(), actual.size()); ++i) {
    const FirstDifference here{expected[i].update,
                               differing_part(expected[i], actual[i], with_buffers), rank,
                               &expected[i], &actual[i]};
    // At a rate of 0, another batch reaches only the optimizer's state.
    if (!harmless && (here.part == Part::batches || here.part == Part::generators)) harmless = here;
    if (expected[i].after != actual[i].after || here.part == Part::buffers) {
      return harmless.value_or(here);
    }
  }
  return std::nullopt;
}

/// How often the samples are seen, over all ranks and as far as `job` came.
std::string sample_counts(const JobLog& uninterrupted, const std::vector<std::size_t>& first,
                          const JobLog& job) {
  std::map<std::string, std::int64_t> surplus;
  for (std::size_t rank = 0; rank < first.size(); ++rank) {
    const auto& steps = uninterrupted.ranks[rank].steps;
    for (std::size_t i = 0; i < steps.size(); ++i) {
      const bool owed = i >= first[rank] && i - first[rank] < job.ranks[rank].steps.size();
      for (const std::string& sample : steps[i].samples) surplus[sample] -= owed ? 1 : 0;
    }
  }
  std::int64_t strange = 0;
  for (const auto& rank : job.ranks) {
    for (const OptimizerStep& step : rank.steps) {
      for (const std::string& sample : step.samples) {
        ++(surplus.contains(sample) ? surplus[sample] : strange);
      }
    }
  }
  const auto more =
      std::ranges::count_if(surplus, [](const auto& entry) { return entry.second > 0; });
  const auto less =
      std::ranges::count_if(surplus, [](const auto& entry) { return entry.second < 0; });
  if (surplus.empty()) return {};
  if (strange > 0) {
    return fmt::format(
        "; it sees {} that the uninterrupted run never sees: different ones, or the same ones "
        "augmented differently",
        counted(strange, "sample"));
  }
  if (more == 0 && less == 0) return "; the samples are the same, in another order";
  return fmt::format("; it sees {} too often, and {} too seldom", counted(more, "sample"), less);
}

std::string describe_batches(const JobLog& uninterrupted, const FirstDifference& found) {
  const auto& steps = uninterrupted.ranks[found.rank].steps;
  const auto same = std::ranges::find(steps, found.actual->batches, &OptimizerStep::batches);
  return same == steps.end() ? "gets different batches"
                             : fmt::format("gets the batches of update {}", same->update);
}

std::pair<const Cause*, std::string> describe_part(const JobLog& uninterrupted,
                                                   const FirstDifference& found) {
  switch (found.part) {
    case Part::weights:
      return {&kWeightsDiffer, "starts from different weights"};
    case Part::buffers:
      return {&kWeightsDiffer, "starts from other buffers, such as a batch norm's statistics"};
    case Part::batches:
      return {&kDataDiffers, describe_batches(uninterrupted, found)};
    case Part::generators:
      return {&kRngDiffers,
              "has the same batches but a different random state, so its outputs differ"};
    case Part::inputs:
      return {&kDataDiffers,
              "has the same batches, but the model gets different labels or extra inputs"};
    case Part::outputs:
      return {&kWeightsDiffer,
              "has the same inputs and trained weights, but different outputs. What differs may be "
              "a frozen weight, train() or eval() mode, or the script's own random generator"};
    case Part::rates:
      return {&kRateDiffers, fmt::format("has the learning rate {}, not {}", found.actual->rates,
                                         found.expected->rates)};
    case Part::optimizer:
      return {&kOptimizerDiffers, "starts from a different optimizer state"};
    case Part::gradients:
      break;
  }
  return {&kOptimizerDiffers,
          "has the same outputs, learning rate and optimizer state, but different gradients. What "
          "differs may be the loss scale, a label, or a weight in the loss"};
}

std::string advice_on(Part part, const UnlikeStep& step) {
  switch (part) {
    case Part::batches:
      return advice_on_data(step);
    case Part::inputs:
      return "Derive those inputs from the sample, or from a seed and the step number.";
    case Part::generators:
      return advice_on_generators(step);
    case Part::rates:
      return advice_on_rates(step);
    case Part::optimizer:
    case Part::gradients:
      return advice_on_optimizer(step);
    case Part::buffers:
      return "Save the model's state_dict, which has its buffers, and not only its parameters.";
    case Part::outputs:
      return "Save the frozen weights too, or make them the same at each start. Set train() and "
             "eval() at a restart as the loop does.";
    case Part::weights:
      break;
  }
  return {};
}

/// From a sample of each rank's weights.
std::string final_distance(const JobLog& uninterrupted, const JobLog& job) {
  double movement = 0;
  double distance = 0;
  const auto add_squares = [](double& sum, const auto& from, const auto& to) {
    for (const auto& [size, weights] : to) {
      const auto others = from.find(size);
      if (others == from.end() || others->second.size() != weights.size()) continue;
      for (std::size_t i = 0; i < weights.size(); ++i) {
        sum += std::pow(weights[i] - others->second[i], 2);
      }
    }
  };
  for (std::size_t rank = 0; rank < job.ranks.size(); ++rank) {
    add_squares(movement, uninterrupted.ranks[rank].first_weights,
                uninterrupted.ranks[rank].last_weights);
    add_squares(distance, uninterrupted.ranks[rank].last_weights, job.ranks[rank].last_weights);
  }
  if (movement == 0 || distance == 0) return {};
  return fmt::format(
      "\n"
      "the final weights differ from an uninterrupted run's by {:.3g}% of all that training "
      "changed",
      100 * std::sqrt(distance / movement));
}

/// The cells of an update are its batch, its rate, the optimizer's state and the new weights.
Json side_by_side(std::span<const OptimizerStep> expected, std::span<const OptimizerStep> actual,
                  std::int64_t updates_inherited, std::size_t rank) {
  const auto cells = [](std::span<const OptimizerStep> steps, std::size_t i) {
    if (i >= steps.size()) return std::vector<std::string>();
    return std::vector{steps[i].batches.substr(0, 6), steps[i].rates,
                       steps[i].optimizer.substr(0, 6), steps[i].after.substr(0, 6)};
  };
  Json rows = Json::array();
  const std::size_t count = std::min(std::max(expected.size(), actual.size()), kMostUpdatesShown);
  for (std::size_t i = 0; i < count; ++i) {
    const std::int64_t update =
        i < expected.size() ? expected[i].update : updates_inherited + actual[i].update;
    rows.push_back({{"label", fmt::format("{}, rank {}", update, rank)},
                    {"uninterrupted", cells(expected, i)},
                    {"actual", cells(actual, i)}});
  }
  return rows;
}

}  // namespace

std::string text_of(const sim::job::Site& site) {
  return site.file.empty() ? site.function : fmt::format("{}, {}", site.function, site.file);
}

std::optional<Difference> find_difference(const JobLog& uninterrupted,
                                          const std::vector<std::size_t>& first,
                                          const JobLog& job) {
  const auto rest = [&](std::size_t rank) {
    return std::span(uninterrupted.ranks[rank].steps).subspan(first[rank]);
  };
  const auto inherited = [&](std::size_t rank) {
    return first[rank] == 0 ? 0 : uninterrupted.ranks[rank].steps[first[rank] - 1].update;
  };
  const auto shown = [&](std::size_t rank) {
    return side_by_side(rest(rank), job.ranks[rank].steps, inherited(rank), rank);
  };
  std::optional<FirstDifference> found;
  for (std::size_t rank = 0; rank < first.size(); ++rank) {
    const auto here = first_on_rank(rest(rank), job.ranks[rank].steps, rank);
    if (here &&
        (!found || std::pair(here->update, here->part) < std::pair(found->update, found->part))) {
      found = here;
    }
  }
  const bool complete = job.end == sim::job::JobEnd::finished && !job.disturbed;
  const std::string distance = complete ? final_distance(uninterrupted, job) : "";
  if (found) {
    auto [cause, text] = describe_part(uninterrupted, *found);
    const UnlikeStep step{uninterrupted.ranks[found->rank], job.ranks[found->rank],
                          *found->expected, *found->actual, found->rank};
    if (found->part == Part::batches) {
      text += fmt::format("{}\nso {}", sample_counts(uninterrupted, first, job),
                          words_for(data_change_of(step)));
    }
    return Difference{.cause = cause,
                      .text = fmt::format("update {} on rank {} {}{}", found->update, found->rank,
                                          text, distance),
                      .comparison = shown(found->rank),
                      .site = sim::job::Site{found->expected->place.function},
                      .advice = advice_on(found->part, step)};
  }
  for (std::size_t rank = 0; rank < first.size(); ++rank) {
    const std::int64_t total = inherited(rank) + job.ranks[rank].updates();
    const std::int64_t expected = uninterrupted.ranks[rank].updates();
    if (total == expected || (total < expected && !complete)) continue;
    return Difference{
        .cause = &kLengthDiffers,
        .text =
            fmt::format("training on rank {} has {}{}, and the uninterrupted run {}{}", rank,
                        complete ? "" : "at least ", counted(total, "update"), expected, distance),
        .comparison = shown(rank),
        .advice =
            std::abs(total - expected) == 1
                ? "Check whether the saved counter is the last step done or the next one to do."
                : ""};
  }
  return std::nullopt;
}

}  // namespace derail::props::job
