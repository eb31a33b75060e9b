#include "props/suites/train/ledger.h"

#include <fmt/format.h>

#include "props/suites/train/invariants.h"

namespace derail::props::train {
namespace {

std::string describe(const Course& course) {
  if (course.resumed_at >= 0) return fmt::format("the job resumed from step {}", course.resumed_at);
  return course.has_saved ? "a job that has saved" : "an uninterrupted job with no saves";
}

}  // namespace

void Ledger::visit(const Course& course, Step micro_step, int rank, Fingerprint print) {
  for (const auto& [part, hash] : print) run_.world().trace().mix(hash);
  const auto [found, is_first] =
      visits_.try_emplace({course.lineage, micro_step, rank}, course, print);
  const Visit& earlier = found->second;
  const bool resumed = course.resumed_at >= 0 || earlier.course.resumed_at >= 0;
  if (is_first || !(resumed || course.has_saved || earlier.course.has_saved)) return;
  const std::string parts = differences(print, earlier.print);
  run_.check(resumed ? kResumeIsBitExact : kSaveChangesNothing, parts.empty(), [&] {
    return fmt::format("after micro-step {}, rank {} of {} differs from {} in: {}", micro_step,
                       rank, describe(course), describe(earlier.course), parts);
  });
}

}  // namespace derail::props::train
