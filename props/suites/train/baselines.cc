#include "props/suites/train/baselines.h"

#include <fmt/format.h>

#include "props/suites/train/invariants.h"

namespace derail::props::train {
namespace {

std::string describe(const JobHistory& history) {
  if (history.resumed_at >= 0)
    return fmt::format("the job resumed from step {}", history.resumed_at);
  return history.has_saved ? "a job that has saved" : "an uninterrupted job with no saves";
}

}  // namespace

void Baselines::visit(const JobHistory& history, Step micro_step, int rank, Fingerprint print) {
  for (const auto& [part, hash] : print) run_.world().trace().mix(hash);
  const auto [found, is_first] =
      visits_.try_emplace({history.lineage, micro_step, rank}, history, print);
  const Visit& earlier = found->second;
  const bool resumed = history.resumed_at >= 0 || earlier.history.resumed_at >= 0;
  if (is_first || !(resumed || history.has_saved || earlier.history.has_saved)) return;
  const std::string parts = differences(print, earlier.print);
  run_.check(resumed ? kResumeIsBitExact : kSaveChangesNothing, parts.empty(), [&] {
    return fmt::format("after micro-step {}, rank {} of {} differs from {} in: {}", micro_step,
                       rank, describe(history), describe(earlier.history), parts);
  });
}

}  // namespace derail::props::train
