#include "props/tools/run/resume_point.h"

#include <algorithm>
#include <ranges>

namespace derail::props::job {
namespace {

using sim::job::OptimizerStep;
using Steps = std::vector<OptimizerStep>;

/// The index in `steps` at which training goes on with `first`; it may be their end.
std::optional<std::size_t> position_of(const Steps& steps, const OptimizerStep& first) {
  std::optional<std::size_t> best;
  int best_score = -1;
  for (std::size_t i = 0; i < steps.size(); ++i) {
    if (steps[i].before != first.before || (i > 0 && steps[i - 1].update == steps[i].update)) {
      continue;
    }
    // A rate of 0 leaves the weights as they were, so several steps may fit.
    const int score =
        2 * int{steps[i].optimizer == first.optimizer} + int{steps[i].batches == first.batches};
    if (score < best_score) continue;
    best = i;
    best_score = score;
  }
  // Other optimizers may step after this one's last step.
  const auto last =
      std::ranges::find(steps | std::views::reverse, first.size, &OptimizerStep::size);
  const bool end_fits = last != steps.rend() && last->after == first.before;
  if (end_fits && (!best || steps[*best].batches != first.batches)) return steps.size();
  return best;
}

std::int64_t updates_before(const Steps& steps, std::size_t position) {
  return position == 0 ? 0 : steps[position - 1].update;
}

/// By rank; empty unless all have one, after the same update.
std::vector<std::size_t> positions_in(const JobLog& earlier, const JobLog& job) {
  std::vector<std::size_t> positions;
  std::optional<std::int64_t> updates;
  for (std::size_t rank = 0; rank < job.ranks.size(); ++rank) {
    const Steps& steps = earlier.ranks[rank].steps;
    if (job.ranks[rank].steps.empty()) {
      positions.push_back(steps.size());
      continue;
    }
    const auto position = position_of(steps, job.ranks[rank].steps[0]);
    if (!position ||
        updates.value_or(updates_before(steps, *position)) != updates_before(steps, *position)) {
      return {};
    }
    updates = updates_before(steps, *position);
    positions.push_back(*position);
  }
  return positions;
}

/// A job may read its log or its settings, and still start from nothing.
bool has_read_weights(const JobLog& job, const OptimizerStep& first) {
  std::uint64_t bytes = 0;
  for (const auto& [path, size] : job.files_read) {
    const auto is_suffix = [&](const char* suffix) { return path.ends_with(suffix); };
    constexpr std::array kTexts = {".json", ".jsonl", ".txt", ".log", ".yaml", ".csv", ".py"};
    if (std::ranges::none_of(kTexts, is_suffix)) bytes += size;
  }
  return std::cmp_greater_equal(bytes, std::max<std::int64_t>(first.size, 1));
}

}  // namespace

ResumePoint find_resume_point(const JobLog& unbroken, std::span<const Ancestor> ancestors,
                              const JobLog& job) {
  const std::size_t rank =
      std::ranges::find_if(job.ranks, [](const auto& each) { return !each.steps.empty(); }) -
      job.ranks.begin();
  if (auto positions = positions_in(unbroken, job); !positions.empty()) {
    const std::int64_t updates = updates_before(unbroken.ranks[rank].steps, positions[rank]);
    if (updates == 0) positions.clear();
    return {updates, std::move(positions)};
  }
  for (const Ancestor& ancestor : ancestors | std::views::reverse) {
    if (const auto positions = positions_in(*ancestor.log, job); !positions.empty()) {
      return {ancestor.updates_inherited +
              updates_before(ancestor.log->ranks[rank].steps, positions[rank])};
    }
  }
  if (has_read_weights(job, job.ranks[rank].steps[0])) return {};
  return {0};
}

}  // namespace derail::props::job
