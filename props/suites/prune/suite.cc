#include "props/suites/prune/suite.h"

#include "props/harness/shrink.h"
#include "props/suites/prune/generate.h"
#include "props/suites/prune/invariants.h"
#include "props/suites/prune/play.h"

namespace derail::props {
namespace prune {
namespace {

/// Each is `whole` without one member of the object at `place`, which then takes its default.
void add_without_each_member(const Json& whole, const Json::json_pointer& place,
                             std::vector<Json>& results) {
  for (const auto& member : whole[place].items()) {
    results.emplace_back(whole)[place].erase(member.key());
  }
}

bool is_valid_workload(const Json& json) {
  try {
    read_workload({json, "workload"});
    return true;
  } catch (const UsageError&) {
    return false;
  }
}

class PruneSuite final : public Suite {
 public:
  std::string_view name() const override { return "prune"; }

  std::vector<Invariant> invariants() const override {
    return {kNewestResumableStays, kBestStays, kNothingElseChanges, kSurplusGoes};
  }

  std::optional<FaultTargets> fault_targets() const override {
    return FaultTargets{.tasks = {"pruner", "removal helper", "writer"}};
  }

  Scenario generate(Draw& draw, const SearchSpace& space) const override {
    const auto storage =
        space.storage.value_or(static_cast<sim::Profile>(draw.weighted({4, 3, 3})));
    return {.suite = std::string(name()),
            .workload = to_json(draw_workload(draw)),
            .storage = storage,
            .faults = draw_faults(draw, storage)};
  }

  std::vector<Json> simpler(const Json& json) const override {
    const Json written = to_json(read_workload({json, "workload"}));
    std::vector<Json> results;
    add_without_each_member(written, Json::json_pointer(), results);
    for (const char* key : {"saves", "links", "look_alikes"}) {
      if (!written.contains(key)) continue;
      for (const auto& rest : with_stretches_cut(written[key].get<std::vector<Json>>())) {
        results.emplace_back(written)[key] = rest;
      }
    }
    for (std::size_t index = 0; index < written["saves"].size(); ++index) {
      add_without_each_member(written, Json::json_pointer("/saves") / index, results);
    }
    std::erase_if(results, [](const Json& result) { return !is_valid_workload(result); });
    return results;
  }

  void run(const JsonView& workload, Run& run) const override {
    play(read_workload(workload), run);
  }
};

}  // namespace
}  // namespace prune

const Suite& prune_suite() {
  static const prune::PruneSuite suite;
  return suite;
}

}  // namespace derail::props
