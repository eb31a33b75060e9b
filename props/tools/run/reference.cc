#include "props/tools/run/reference.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "sim/job/pattern.h"

namespace derail::props::job {

std::int64_t Reference::updates() const {
  std::int64_t most = 0;
  for (const auto& rank : unbroken.ranks) most = std::max(most, rank.updates());
  return most;
}

bool Reference::stands_still() const {
  return updates() > 0 && std::ranges::all_of(unbroken.ranks, [](const sim::job::RankLog& rank) {
           return std::ranges::all_of(rank.steps | std::views::drop(rank.steps.size() / 2),
                                      [](const auto& step) { return step.before == step.after; });
         });
}

std::string Reference::name_save(const sim::job::Writing& writing) const {
  sim::job::FileSizes made = writing.files;
  made.insert(writing.removed.begin(), writing.removed.end());
  for (const auto& [path, size] : made) {
    if (sim::job::name_pattern(path) != save_pattern) continue;
    // Up to the first part that has a number, which is usually the checkpoint's folder.
    return path.substr(0, path.find('/', std::min(path.find_first_of("0123456789"), path.size())));
  }
  return {};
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
