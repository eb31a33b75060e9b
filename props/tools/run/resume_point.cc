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

/// By rank; empty unless all have one, and after the same update if the ranks keep in step.
std::vector<std::size_t> positions_in(const JobLog& earlier, const JobLog& job, bool is_uneven) {
  std::vector<std::size_t> positions;
  std::optional<std::int64_t> updates;
  for (std::size_t rank = 0; rank < job.ranks.size(); ++rank) {
    const Steps& steps = earlier.ranks[rank].steps;
    if (job.ranks[rank].steps.empty()) {
      positions.push_back(steps.size());
      continue;
    }
    const auto position = position_of(steps, job.ranks[rank].steps[0]);
    if (!position || (!is_uneven && updates && updates != updates_before(steps, *position))) {
      return {};
    }
    updates = updates_before(steps, *position);
    positions.push_back(*position);
  }
  return positions;
}

}  // namespace

bool has_begun_to_train(const Reference& reference, const JobLog& job) {
  const bool may_yet_load = job.end != sim::job::JobEnd::finished && job.updates_thrown_away == 0;
  return std::ranges::any_of(job.ranks, [&](const sim::job::RankLog& rank) {
    return rank.updates() > (may_yet_load ? reference.updates_thrown_away : 0);
  });
}

ResumePoint find_resume_point(const Reference& reference, std::span<const Ancestor> ancestors,
                              const JobLog& job) {
  const JobLog& uninterrupted = reference.uninterrupted;
  const std::size_t rank =
      std::ranges::find_if(job.ranks, [](const auto& each) { return !each.steps.empty(); }) -
      job.ranks.begin();
  if (auto positions = positions_in(uninterrupted, job, reference.is_uneven());
      !positions.empty()) {
    const std::int64_t updates = updates_before(uninterrupted.ranks[rank].steps, positions[rank]);
    if (updates == 0) positions.clear();
    return {updates, std::move(positions)};
  }
  for (const Ancestor& ancestor : ancestors | std::views::reverse) {
    if (const auto positions = positions_in(*ancestor.log, job, reference.is_uneven());
        !positions.empty()) {
      return {ancestor.updates_inherited +
              updates_before(ancestor.log->ranks[rank].steps, positions[rank])};
    }
  }
  // A job may read its log or its settings, and still start from nothing.
  const bool is_fresh =
      job.files_read.empty() || reference.fresh_weights.contains(job.ranks[rank].steps[0].before);
  return is_fresh ? ResumePoint{0} : ResumePoint();
}

}  // namespace derail::props::job
