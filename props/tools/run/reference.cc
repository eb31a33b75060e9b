#include "props/tools/run/reference.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <ranges>

namespace derail::props::job {

std::string Reference::cluster() const {
  constexpr std::array kStorages = {"shared storage", "NFS", "local disks"};
  if (uninterrupted.machines == 1) return {};
  return fmt::format("{} machines with {}", uninterrupted.machines,
                     kStorages.at(static_cast<std::size_t>(storage)));
}

std::size_t Reference::first_training_rank() const {
  const auto trains = [](const sim::job::RankLog& rank) { return !rank.steps.empty(); };
  const auto first = std::ranges::find_if(uninterrupted.ranks, trains);
  return first == uninterrupted.ranks.end() ? 0 : first - uninterrupted.ranks.begin();
}

std::int64_t Reference::updates() const {
  return uninterrupted.ranks.empty() ? 0 : uninterrupted.ranks[first_training_rank()].updates();
}

bool Reference::is_uneven() const {
  return first_training_rank() == 0 &&
         std::ranges::any_of(uninterrupted.ranks, [&](const auto& rank) {
           return !rank.steps.empty() && rank.updates() != updates();
         });
}

bool Reference::stands_still() const {
  return updates() > 0 &&
         std::ranges::all_of(uninterrupted.ranks, [](const sim::job::RankLog& rank) {
           return std::ranges::all_of(rank.steps | std::views::drop(rank.steps.size() / 2),
                                      [](const auto& step) { return step.before == step.after; });
         });
}

const sim::job::OptimizerStep* Reference::first_step_not_finite() const {
  const sim::job::OptimizerStep* first = nullptr;
  for (const sim::job::RankLog& rank : uninterrupted.ranks) {
    const auto step = std::ranges::find(rank.steps, false, &sim::job::OptimizerStep::is_finite);
    if (step != rank.steps.end() && (!first || step->update < first->update)) first = &*step;
  }
  return first;
}

sim::Fault stop_after_save(int job, std::int64_t updates) {
  return {.effect = sim::Effect::kill_all,
          .task = "job",
          .during = fmt::format("job {} update {}", job, updates)};
}

sim::Fault other_file_system(std::int64_t updates) {
  constexpr std::int64_t kRenamesInSave = 8;
  constexpr std::int64_t kRenamesInJob = 1'000'000;
  if (updates < 0) return {.effect = sim::Effect::exdev, .times = kRenamesInJob};
  return {.effect = sim::Effect::exdev,
          .during = fmt::format("job 1 update {}", updates),
          .times = kRenamesInSave};
}

}  // namespace derail::props::job
