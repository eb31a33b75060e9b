// Accounts for each backward in each update.

#include "props/tools/run/checks/check.h"

#include <fmt/format.h>

#include "model/text/words.h"
#include "props/findings/text.h"
#include "props/tools/run/checks/gradients/account.h"
#include "props/tools/run/checks/gradients/causes.h"
#include "props/tools/run/checks/gradients/table.h"

namespace derail::props::job {
namespace {

constexpr std::string_view kPictureScript =
#include "props/tools/run/checks/gradients/picture.js.inc"
    ;

class GradientsCheck final : public Check {
 public:
  std::string_view name() const override { return "gradients"; }

  std::vector<const Cause*> causes() const override {
    return {&kGradientDropped,   &kGradientRepeated, &kGradientMisweighted,
            &kRanksDiverge,      &kRanksShareData,   &kNeverUpdated,
            &kGradientMisscaled, &kTrainsInEvalMode, &kNotFinite};
  }

  CheckPlan plan(const SearchSetup& setup) const override {
    Case only = make_case("account", {.job = setup.job, .watcher = this});
    only.is_untimed = true;
    return {.lists = {{only}}, .turn = 0};
  }

  Watch watch(const JobSpec& /*job*/) const override {
    return {"gradients", {.gradients = true}, 1};
  }

  Judgement judge(const PlayedRun& run) const override {
    if (run.reference.first_step_not_finite()) return Check::judge(run);
    const JobLog& log = run.jobs[0].log;
    require_finished(log, "while derail watches its gradients");
    GradientAccount account = account_for_gradients(log.ranks);
    return {std::move(account.findings), std::move(account.json)};
  }

  void report(const SearchSetup& /*setup*/, CheckReport& report) const override {
    constexpr const char* kNoWeight =
        "derail cannot measure how much any backward pass counts; --skip gradients leaves that "
        "check out";
    const Json& account = report.json["gradients"] = report.tally.measured;
    const bool has_told =
        !report.tally.causes.empty() || (!account.is_null() && account["known"] != 0);
    if (report.tally.runs > 0 && !has_told) report.why_not_run = kNoWeight;
    if (account.is_null()) return;
    report.summary =
        fmt::format("{} followed from a backward pass to a parameter, in {}",
                    counted(account["known"], "gradient"), counted(account["updates"], "update"));
    for (const Json& doubt : account["cannot_tell"]) {
      report.gaps.push_back(
          {report.name, "some weights", "gradients: " + doubt.get<std::string>()});
    }
    if (const std::vector<std::string> table = gradient_table(account); !table.empty()) {
      report.text = fmt::format(
          "How much each backward pass counts in its update (its weight)\n{}\n", indented(table));
    }
  }

  std::string_view drawing() const override { return kPictureScript; }
};

}  // namespace

const Check& gradients_check() {
  static const GradientsCheck check;
  return check;
}

}  // namespace derail::props::job
