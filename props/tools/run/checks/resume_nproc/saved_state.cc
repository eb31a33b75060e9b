#include "props/tools/run/checks/resume_nproc/saved_state.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <ranges>

#include "model/text/words.h"
#include "props/tools/run/checks/gradients/replicas.h"

namespace derail::props::job {
namespace {

using sim::job::JobLog;
using sim::job::kModelWeights;
using sim::job::kOptimizedWeights;
using sim::job::ParameterState;
using ModelState = std::map<std::string, ParameterState>;

/// Sketches of one tensor round differently if it is cut differently.
constexpr double kSameState = 1e-5;

constexpr std::string_view kWeightsAdvice =
    "Save whole tensors, or use torch.distributed.checkpoint, which reshards them as it loads. "
    "Load on every rank, and raise an error for a file or a key that is missing.";
constexpr std::string_view kOptimizerAdvice =
    "Save the optimizer's state whole and by parameter, and not in a file for each rank: gather "
    "it, or use torch.distributed.checkpoint. Load it on every rank.";

bool is_weights(const std::string& key) { return key == kModelWeights || key == kOptimizedWeights; }

/// What the rank's first step with each parameter starts from, among those after `updates`.
ModelState state_after(const RankLog& rank, std::int64_t updates) {
  ModelState state;
  for (const Application& step : rank.gradients.applications) {
    if (step.update <= updates) continue;
    for (const auto& [name, own] : step.states) {
      ParameterState& kept = state[name];
      if (!kept.contains(kOptimizedWeights)) kept.insert(own.begin(), own.end());
    }
  }
  return state;
}

/// As a share of a typical element of `saved`. Nothing if they have no block in common.
std::optional<double> distance_from(const Sketch& saved, const Sketch& loaded) {
  const Sketch::Blocks both = saved.known & loaded.known;
  if (saved.size != loaded.size || both.none()) return std::nullopt;
  double squares = 0;
  for (std::size_t block = 0; block < Sketch::kMostBlocks; ++block) {
    // A mask may be infinite in both.
    if (!both[block] || !std::isfinite(saved.values[block])) continue;
    squares += std::pow(double{saved.values[block]} - loaded.values[block], 2);
  }
  if (squares == 0) return 0;
  const double size = std::max(saved.typical_element(), loaded.typical_element());
  const double distance = std::sqrt(squares / static_cast<double>(both.count())) / size;
  return std::isnan(distance) ? 1 : distance;
}

/// What all ranks of the uninterrupted job have after one update.
class SavedState {
 public:
  SavedState(const JobLog& uninterrupted, std::int64_t updates, bool trained_only) {
    for (const RankLog& rank : uninterrupted.ranks) {
      for (const auto& [name, own] : ranks_.emplace_back(state_after(rank, updates))) {
        for (const auto& [key, sketch] : own) {
          Sketch& whole = whole_[name][key];
          has_namesakes_ |= distance_from(whole, sketch).value_or(0) > kSameState;
          whole.complete(sketch);
        }
      }
    }
    std::erase_if(whole_, [&](const auto& each) {
      return trained_only && !each.second.contains(kOptimizedWeights);
    });
  }

  const ModelState& whole() const { return whole_; }

  std::optional<double> distance(const std::string& name, const std::string& key,
                                 const Sketch& loaded) const {
    std::optional<double> least = distance_from(whole_.at(name).at(key), loaded);
    if (!least || *least <= kSameState || !has_namesakes_) return least;
    // Stages and experts are numbered within their rank, so other ranks give them other names.
    for (const ModelState& rank : ranks_) {
      for (const ParameterState& own : rank | std::views::values) {
        if (!own.contains(key)) continue;
        least = std::min(*least, distance_from(own.at(key), loaded).value_or(*least));
      }
    }
    return least;
  }

 private:
  std::vector<ModelState> ranks_;
  ModelState whole_;
  bool has_namesakes_ = false;
};

/// Tensors of one kind that a restart does not have as they were saved.
struct Mismatches {
  std::set<std::string> names, keys;
  std::set<std::size_t> ranks;
  double largest_distance = 0;

  void add(std::size_t rank, const std::string& name, const std::string& key, double distance) {
    names.insert(name);
    keys.insert(key);
    ranks.insert(rank);
    largest_distance = std::max(largest_distance, distance);
  }

  std::string parameters() const { return some_names({names.begin(), names.end()}); }
  std::string places() const {
    std::vector<std::string> numbers;
    for (const std::size_t rank : ranks) numbers.push_back(std::to_string(rank));
    return (ranks.size() == 1 ? "rank " : "ranks ") + some_names(numbers);
  }
};

struct LoadedState {
  Mismatches weights, other_state, absent_state;
  std::set<std::string> compared;
};

void add_parameter(const SavedState& saved, std::size_t rank, const std::string& name,
                   const ParameterState& own, LoadedState& loaded) {
  for (const auto& [key, expected] : saved.whole().at(name)) {
    const auto actual = own.find(key);
    if (actual == own.end()) {
      const auto held = own.find(kOptimizedWeights);
      const bool is_due = held != own.end() && held->second.known.any() && !is_weights(key);
      // Factored state is told only by a rank that has the whole parameter.
      const bool can_be_cut = is_due && (expected.size == held->second.size || expected.size == 1);
      if (can_be_cut && expected.norm() > 0) loaded.absent_state.add(rank, name, key, 1);
    } else if (const auto distance = saved.distance(name, key, actual->second)) {
      loaded.compared.insert(name);
      Mismatches& kind = is_weights(key) ? loaded.weights : loaded.other_state;
      if (*distance > kSameState) kind.add(rank, name, key, *distance);
    }
  }
}

LoadedState load_against(const SavedState& saved, const std::vector<ModelState>& restart) {
  LoadedState loaded;
  for (std::size_t rank = 0; rank < restart.size(); ++rank) {
    for (const auto& [name, own] : restart[rank]) {
      if (saved.whole().contains(name)) add_parameter(saved, rank, name, own, loaded);
    }
  }
  return loaded;
}

std::optional<Difference> optimizer_finding(const LoadedState& loaded) {
  const bool is_absent = !loaded.absent_state.names.empty();
  const Mismatches& wrong = is_absent ? loaded.absent_state : loaded.other_state;
  if (wrong.names.empty()) return std::nullopt;
  return Difference{
      .cause = &kOptimizerDiffers,
      .text =
          fmt::format("the restart has the saved weights, but on {} the optimizer has {} {} for {}",
                      wrong.places(), is_absent ? "no" : "another",
                      some_names({wrong.keys.begin(), wrong.keys.end()}), wrong.parameters()),
      .advice = std::string(kOptimizerAdvice)};
}

/// DDP broadcasts rank 0's, and other ranks may keep their own on purpose.
bool has_other_buffers(const JobLog& uninterrupted, std::int64_t updates, const JobLog& restart) {
  const RankLog& own = restart.ranks[0];
  const auto& steps = uninterrupted.ranks[0].steps;
  const auto next = std::ranges::find(steps, updates + 1, &sim::job::OptimizerStep::update);
  const auto whole_names = [](const RankLog& rank) {
    std::set<std::string> names;
    for (const auto& name : rank.gradients.names) names.insert(name.whole);
    return names;
  };
  return next != steps.end() && !own.steps.empty() && next->buffers != own.steps[0].buffers &&
         whole_names(own) == whole_names(uninterrupted.ranks[0]);
}

}  // namespace

StateComparison compare_states(const JobLog& uninterrupted, std::int64_t saved,
                               const JobLog& restart, bool trained_only) {
  std::vector<ModelState> ranks;
  for (const RankLog& rank : restart.ranks) ranks.push_back(state_after(rank, 0));
  const SavedState expected(uninterrupted, saved, trained_only);
  LoadedState loaded = load_against(expected, ranks);
  StateComparison result{.compared = loaded.compared};
  for (const std::string& name : expected.whole() | std::views::keys) {
    if (!loaded.compared.contains(name)) result.not_compared.insert(name);
  }
  for (const RankLog& rank : uninterrupted.ranks) {
    for (const std::string& name : rank.gradients.unaccounted | std::views::keys) {
      if (!loaded.compared.contains(name)) result.not_compared.insert(name);
    }
  }
  if (loaded.compared.empty()) return result;

  if (loaded.weights.names.empty()) result.resumes_after = saved;
  for (std::int64_t update = updates_seen(uninterrupted.ranks);
       !result.resumes_after && update-- > 0;) {
    LoadedState other = load_against(SavedState(uninterrupted, update, trained_only), ranks);
    if (other.compared.empty() || !other.weights.names.empty()) continue;
    result.resumes_after = update;
    loaded = std::move(other);
  }
  std::string text;
  if (!result.resumes_after) {
    text = fmt::format(
        "on {}, the restart starts from other weights: {}, by up to {:.3g}% of their size",
        loaded.weights.places(), loaded.weights.parameters(),
        100 * loaded.weights.largest_distance);
  } else if (*result.resumes_after < saved) {
    text = *result.resumes_after == 0
               ? "the restart trains from the beginning"
               : fmt::format("the restart starts from the weights after update {}",
                             *result.resumes_after);
  } else if (!trained_only && has_other_buffers(uninterrupted, *result.resumes_after, restart)) {
    text = "the restart starts from other buffers, such as a batch norm's statistics";
  }
  result.finding = text.empty() ? optimizer_finding(loaded)
                                : Difference{.cause = &kWeightsDiffer,
                                             .text = text,
                                             .advice = std::string(kWeightsAdvice)};
  return result;
}

}  // namespace derail::props::job
