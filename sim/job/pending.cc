#include "sim/job/pending.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace derail::sim::job {

std::string describe_call(const Gate& gate, const Collectives& collectives,
                          const JobFolders& folders) {
  if (const auto* file = gate.as<FileCall>()) return file->describe(folders);
  if (const auto* start = gate.as<StartCollective>()) return start->post.operation;
  if (const auto* use = gate.as<UseStore>()) {
    return fmt::format("{} \"{}\" in the store", use->operation, use->key);
  }
  if (gate.as<WaitForCollective>()) return "wait for " + collectives.operation_awaited(gate);
  if (gate.as<StartUpdate>()) return "an optimizer's step";
  return gate.as<Sleep>() ? "sleep" : gate.as<StartThread>() ? "thread" : "connect";
}

std::string describe_ranks(Ranks& ranks, JobRecorder& recorder, const Collectives& collectives,
                           const CodeFolders& folders) {
  std::vector<std::string> lines;
  const auto add = [&](std::string heading, const std::string& stack) {
    lines.push_back(std::move(heading));
    for (const std::string& frame : frames_of(stack, folders)) lines.push_back("    " + frame);
  };
  for (int rank = 0; rank < recorder.ranks(); ++rank) {
    bool shown = false;
    for (const Gate* gate : ranks.waiting()) {
      if (gate->rank != rank) continue;
      shown |= gate->is_main;
      const std::vector<int> missing = collectives.missing(*gate);
      add(missing.empty()
              ? fmt::format("{} is at: {}", recorder.lane_of(*gate),
                            describe_call(*gate, collectives, recorder.folders()))
              : fmt::format("{} waits in {} for rank {}", recorder.lane_of(*gate),
                            collectives.operation_awaited(*gate), fmt::join(missing, ", ")),
          gate->stack);
    }
    if (!recorder.runs(rank)) {
      add(recorder.lane_of(rank) + " has ended", "");
    } else if (!shown) {
      add(recorder.lane_of(rank) + " is in", ranks.stack_of(rank));
    }
  }
  return fmt::format("{}", fmt::join(lines, "\n"));
}

}  // namespace derail::sim::job
