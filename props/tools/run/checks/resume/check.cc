// Stops the job after each of its saves, and starts it again.

#include "props/tools/run/checks/check.h"

#include "props/tools/run/checks/resume/left_tensors.h"
#include "props/tools/run/update_chart.h"

namespace derail::props::job {
namespace {

class ResumeCheck final : public Check {
 public:
  std::string_view name() const override { return "resume"; }

  std::vector<const Cause*> causes() const override {
    return {&kDataDiffers,   &kRngDiffers,    &kRateDiffers,  &kOptimizerDiffers,
            &kWeightsDiffer, &kLengthDiffers, &kOutputDiffers};
  }

  Obstacle obstacle(const SearchSetup& setup) const override {
    const Reference& reference = setup.reference;
    return reference.no_restarts ? reference.no_restarts : Obstacle{false, reference.incomparable};
  }

  CheckPlan plan(const SearchSetup& setup) const override {
    const auto& saves = setup.reference.save_updates;
    Cases once;
    Cases twice;
    for (std::size_t i = 0; i < saves.size(); ++i) {
      // The third job shows whether what the second saved is found.
      once.push_back(make_case("stop", {setup.job, 3, this}, {stop_after_save(1, saves[i])}));
      if (i + 1 == saves.size() || saves[i + 1] == setup.reference.updates()) continue;
      twice.push_back(
          make_case("stop", {setup.job, 3, this},
                    {stop_after_save(1, saves[i]), stop_after_save(2, saves[i + 1] - saves[i])}));
    }
    once = spread_out(once);
    // A job may refuse to start again after its last update, so that stop alone shows nothing.
    const sim::Fault at_end = stop_after_save(1, setup.reference.updates());
    if (once.size() > 1 && once[0].scenario.faults[0] == at_end) std::swap(once[0], once[1]);
    CheckPlan plan{
        .lists = {taking_turns<Case>({once, of_variety("second resume", spread_out(twice))})},
        .turn = 1,
        .turn_to_draw = 1};
    if (!setup.reference.has_choices) return plan;
    plan.draw = [this, setup, saves](sim::SplitMix& random) {
      if (saves.empty()) return make_case("order", {setup.job});
      return make_case("stop", {setup.job, 2, this},
                       {stop_after_save(1, drawn_from(saves, random))});
    };
    return plan;
  }

  /// Only these runs compare files, since a kill between two of a save's may leave one out for
  /// good.
  Watch watch(const JobSpec& /*job*/) const override {
    return {.key = "files", .reads_files = true};
  }

  Judgement judge(const PlayedRun& run) const override {
    Judgement judgement = Check::judge(run);
    if (auto chart = update_chart(run.reference, run.jobs)) judgement.charts = {std::move(*chart)};
    if (!judgement.findings.empty() || !run.reference.incomparable.empty()) return judgement;
    if (const auto found = find_other_tensors(run.reference, run.jobs))
      judgement.findings = {*found};
    return judgement;
  }
};

}  // namespace

const Check& resume_check() {
  static const ResumeCheck check;
  return check;
}

}  // namespace derail::props::job
