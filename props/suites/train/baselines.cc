#include "props/suites/train/baselines.h"

#include <fmt/format.h>

#include <bit>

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
  sim::Trace& trace = run_.world().trace();
  for (const auto& [part, hash] : print.hashes) trace.mix(hash);
  for (const auto& [name, number] : print.numbers) trace.mix(std::bit_cast<std::uint64_t>(number));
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
