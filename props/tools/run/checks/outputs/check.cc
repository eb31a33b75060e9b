// Holds the model that the job leaves against the parameters that it has trained.

#include "props/tools/run/checks/check.h"

#include <fmt/format.h>

#include "model/text/words.h"
#include "props/findings/text.h"
#include "props/tools/run/checks/outputs/final_model.h"
#include "props/tools/run/checks/outputs/never_saved.h"

namespace derail::props::job {
namespace {

constexpr const char* kNoModel =
    "the job writes no model that derail can read after its last update";
constexpr std::size_t kMostFilesNamed = 3;

class OutputsCheck final : public Check {
 public:
  std::string_view name() const override { return "outputs"; }

  std::vector<const Cause*> causes() const override {
    return {&kModelIncomplete, &kModelUntrained, &kSnapshotNotCopied, &kNeverSaved};
  }

  Obstacle obstacle(const SearchSetup& setup) const override {
    const Reference& reference = setup.reference;
    const bool has_subject = !final_files(reference.uninterrupted).empty() ||
                             find_never_saved(reference.uninterrupted, reference);
    return has_subject ? Obstacle() : Obstacle{true, kNoModel};
  }

  CheckPlan plan(const SearchSetup& setup) const override {
    return {.lists = {{make_case("final model", {.job = setup.job, .watcher = this})}}};
  }

  Watch watch(const JobSpec& /*job*/) const override {
    return {"outputs", {.gradients = true, .gathers = true, .snapshots = true}, 1, true};
  }

  Judgement judge(const PlayedRun& run) const override {
    const JobLog& log = run.jobs[0].log;
    require_finished(log, "while derail watches its parameters");
    FinalModelVerdict verdict = judge_final_model(log, run.reference);
    if (const auto found = find_never_saved(log, run.reference)) verdict.findings.push_back(*found);
    if (const auto& live = log.ranks[0].gradients.live_snapshot) {
      verdict.findings.push_back(
          {.cause = &kSnapshotNotCopied,
           .text =
               fmt::format("the job takes a state_dict after update {}   {}\nand first saves or "
                           "loads it after update {}, when it has the weights of that update",
                           live->taken_after, live->place.line, live->used_after),
           .site = sim::job::Site{live->place.function}});
    }
    return {std::move(verdict.findings),
            {{"files", verdict.files},
             {"parameters", verdict.parameters},
             {"left_out", verdict.left_out}}};
  }

  void report(const SearchSetup& /*setup*/, CheckReport& report) const override {
    const Json& model = report.json["outputs"] = report.tally.measured;
    if (model.is_null()) return;
    if (model["files"].empty() && report.tally.causes.empty()) {
      report.why_not_run =
          "no file written after the last update holds the model's parameters, by name or by value";
      report.is_not_applicable = true;
      return;
    }
    if (!model["files"].empty()) {
      report.summary = fmt::format("{} in {}", counted(model["parameters"], "trained parameter"),
                                   in_prose(model["files"], kMostFilesNamed));
    }
    for (const Json& sentence : model["left_out"]) {
      report.gaps.push_back(
          {report.name, "some parameters", "outputs: " + sentence.get<std::string>()});
    }
  }
};

}  // namespace

const Check& outputs_check() {
  static const OutputsCheck check;
  return check;
}

}  // namespace derail::props::job
