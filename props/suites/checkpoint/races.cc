#include <string_view>

#include "props/suites/checkpoint/suite.h"

namespace derail::props {
namespace {

// The search begins where the other process starts. Its ops stand together, so that it is handed
// them in one step.
constexpr std::string_view kWorkloads = R"([
  {"ops": ["save 10", "wait_for_prune", "other_job save 10", "save 20"]},
  {"ops": ["other_job save 10", "save 10", "save 10"]},
  {"ops": ["save 10", "wait_for_prune", "other_job save 30", "save 20"]},
  {"ops": ["save 10", "wait_for_prune", "other_job save 20", "other_job save 10", "save 10"]},
  {"ops": ["other_job save 10", "save 10", "save 20"]},
  {"ops": ["other_job save 10", "save 10"], "others": {"model.ckpt-10": "directory"}},
  {"ops": ["save 10", "wait_for_prune", "reader restore", "save 20", "wait_for_prune", "pin 10", "wait"]}
])";

/// So that an NFS client is as stale as it can be, and a listing has several pages.
sim::Script worst_case(sim::Profile storage) {
  sim::Script script;
  if (storage == sim::Profile::nfs)
    script.answers.push_back({sim::Question::nfs_cache_seconds, 30});
  if (storage == sim::Profile::object) script.answers.push_back({sim::Question::page_keys, 4});
  return script;
}

}  // namespace

std::vector<Scenario> checkpoint_races() {
  std::vector<Scenario> races;
  for (Json workload : parse_json(kWorkloads, "races")) {
    workload["keep_checkpoint_max"] = 1;
    for (const auto storage : {sim::Profile::posix, sim::Profile::nfs, sim::Profile::object}) {
      races.push_back({.suite = "checkpoint", .workload = workload, .storage = storage});
      races.back().script = worst_case(storage);
    }
  }
  return races;
}

}  // namespace derail::props
