// Runs the job's ranks and threads in other orders, and completes its collectives late.

#include "props/tools/run/checks/check.h"

#include <fmt/format.h>

namespace derail::props::job {
namespace {

constexpr int kPlannedOrders = 40;

class ScheduleCheck final : public Check {
 public:
  std::string_view name() const override { return "schedule"; }

  std::vector<const Cause*> causes() const override {
    return {&kHang, &kJobFails, &kCollectiveMismatch, &kUsedBeforeWait, &kResultDiffers};
  }

  Obstacle obstacle(const SearchSetup& setup) const override {
    if (setup.reference.uninterrupted.ranks.size() > 1 || setup.reference.has_choices) return {};
    return {true, "the job has one rank and no background work, so there is nothing to reorder"};
  }

  CheckPlan plan(const SearchSetup& setup) const override {
    CheckPlan plan{.lists = {{make_case("late completion", {.job = setup.job, .watcher = this})}},
                   .turn = 2,
                   .turn_to_draw = 2};
    if (!setup.reference.has_choices) return plan;
    const Case order = make_case("order", {setup.job});
    for (int i = 0; i < kPlannedOrders; ++i) {
      sim::SplitMix random(sim::mix_seeds(~setup.seed, i));
      plan.lists[0].emplace_back(order).scenario.schedule = drawn_schedule(random);
    }
    plan.draw = [order](sim::SplitMix& /*random*/) { return order; };
    return plan;
  }

  Watch watch(const JobSpec& /*job*/) const override { return {"poison", {.poison = true}}; }

  /// The outputs of each collective have held NaN until it was waited for, and nothing else sets
  /// the first job apart from the uninterrupted one. So whatever goes wrong in it comes from an
  /// early use.
  Judgement judge(const PlayedRun& run) const override {
    Judgement judgement = Check::judge(run);
    const JobLog& log = run.jobs[0].log;
    for (Difference& found : judgement.findings) {
      if (!run.reference.works() || found.job != 1 || found.cause == &kUsedBeforeWait ||
          found.cause == &kNotFinite) {
        continue;
      }
      found = {
          &kUsedBeforeWait,
          fmt::format(
              "{}\n"
              "and reads its output before it has waited for it, which changes the job's result",
              log.late_collective.empty() ? "a rank starts a collective" : log.late_collective),
          {},
          log.late_collective_site};
    }
    return judgement;
  }
};

}  // namespace

const Check& schedule_check() {
  static const ScheduleCheck check;
  return check;
}

}  // namespace derail::props::job
