#include "tests/props/tools/run/made_up_run.h"

#include <fmt/format.h>

#include <algorithm>

#include "sim/job/pattern.h"

namespace derail::props::job {
namespace {

using sim::Effect;

constexpr int kUpdates = 6;

/// The calls of a job that has made `updates`, and saves if that is even.
void add_points(int job, int updates, std::vector<sim::job::FaultPoint>& points) {
  const auto add = [&](const char* call, sim::EffectSet effects, bool changes_files) {
    const sim::Fault address{
        .task = "rank 0", .call = call, .during = fmt::format("job {} update {}", job, updates)};
    points.push_back({address, effects, call, updates, changes_files});
  };
  add("all_reduce", {Effect::kill_all, Effect::sigterm}, false);
  if (updates % 2 != 0) return;
  add("write", {Effect::kill_all, Effect::eio, Effect::enospc}, true);
  add("rename", {Effect::kill_all, Effect::eio, Effect::eacces}, true);
}

}  // namespace

JobLog made_up_log(int from, int to) {
  JobLog log{.ranks = {{}, {}},
             .end = to == kUpdates ? sim::job::JobEnd::finished : sim::job::JobEnd::killed};
  if (from > 0) log.files_read = {fmt::format("/out/ckpt-{}.pt", from)};
  for (int update = from + 1; update <= to; ++update) {
    for (int rank = 0; rank < 2; ++rank) {
      log.ranks[rank].steps.push_back(
          {.update = update - from,
           .before = fmt::format("weights {}", update - 1),
           .after = fmt::format("weights {}", update),
           .rates = "0.1",
           .optimizer = fmt::format("moments {}", update - 1),
           .batches = fmt::format("batch {} of rank {}", update, rank)});
    }
    if (update % 2 != 0) continue;
    log.writes.push_back({update - from, {{.path = fmt::format("/out/ckpt-{}.pt", update)}}});
  }
  return log;
}

Reference made_up_reference() {
  Reference reference{.uninterrupted = made_up_log(0, kUpdates),
                      .has_choices = true,
                      .saves = {{{{.pattern = sim::job::name_pattern("/out/ckpt-2.pt")}}}},
                      .save_updates = {2, 4, 6}};
  for (int updates = 1; updates <= kUpdates; ++updates) {
    add_points(1, updates, reference.uninterrupted.points);
  }
  add_points(2, 2, reference.recovery_points);
  return reference;
}

const Check* check_named(std::string_view name) {
  return *std::ranges::find(all_checks(), name, &Check::name);
}

}  // namespace derail::props::job
