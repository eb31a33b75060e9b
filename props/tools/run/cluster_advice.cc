#include "props/tools/run/cluster_advice.h"

#include <algorithm>
#include <array>

namespace derail::props::job {

void add_cluster_evidence(std::span<const PlayedJob> jobs, Difference& found) {
  constexpr std::array kFromFiles = {&kJobFails,      &kRestartFails,       &kHang,
                                     &kResultDiffers, &kCollectiveMismatch, &kWeightsDiffer,
                                     &kProgressLost,  &kOptimizerDiffers};
  if (std::ranges::count(kFromFiles, found.cause) == 0) return;
  const auto tell = [&](const std::string& evidence, const char* advice) {
    found.text += '\n' + evidence;
    found.advice = advice;
  };
  const sim::job::MachineConflicts& own = jobs[found.job - 1].log.conflicts;
  // What two machines do to a file may show only at the restart.
  const std::string& overwritten = jobs[std::max(found.job - 2, 0)].log.conflicts.written_by_two;
  if (!own.lacked.empty()) {
    tell(
        own.lacked,
        "Write the checkpoint on each machine, by its local rank 0, and let all ranks agree on the "
        "newest that every machine has. Or read it on one rank, and broadcast what it holds.");
  } else if (!own.stale.empty()) {
    tell(own.stale,
         "On NFS, a barrier does not show a file to a machine that has looked for it before. List "
         "its folder after the barrier, or read it on one rank and broadcast what it holds.");
  } else if (!own.written_by_two.empty() || !overwritten.empty()) {
    tell(overwritten.empty() ? own.written_by_two : overwritten,
         "On shared storage, let only the global rank 0 write, rename and delete. Each machine has "
         "a local rank 0.");
  }
}

}  // namespace derail::props::job
