// Follows each sample through the loaders that the job trains on.

#include "props/tools/run/checks/check.h"

#include <fmt/format.h>

#include <algorithm>

#include "model/text/words.h"
#include "props/findings/text.h"
#include "props/tools/run/checks/data/repeats.h"
#include "props/tools/run/checks/data/sample_charts.h"

namespace derail::props::job {
namespace {

class DataCheck final : public Check {
 public:
  std::string_view name() const override { return "data"; }
  std::vector<const Cause*> causes() const override { return {&kSamplesRepeated, &kEpochsRepeat}; }

  Obstacle obstacle(const SearchSetup& setup) const override {
    const auto has_loader = [](const auto& step) { return step.loader.has_value(); };
    for (const sim::job::RankLog& rank : setup.reference.uninterrupted.ranks) {
      if (std::ranges::any_of(rank.steps, has_loader)) return {};
    }
    return {true, "the job trains on no DataLoader"};
  }

  CheckPlan plan(const SearchSetup& setup) const override {
    return {.lists = {{make_case("count", {.job = setup.job, .watcher = this})}}};
  }

  Watch watch(const JobSpec& /*job*/) const override { return {"samples", {.samples = true}, 1}; }

  Judgement judge(const PlayedRun& run) const override {
    const JobLog& log = run.jobs[0].log;
    require_finished(log, "while derail follows its samples");
    const std::vector<TrainedLoader> loaders = trained_loaders(log.ranks);
    const auto is_cut = [](const sim::job::RankLog& rank) { return rank.loaders.is_cut; };
    return {find_repeats(log.ranks, loaders),
            {{"loaders", epochs_as_json(loaders)}, {"cut", std::ranges::any_of(log.ranks, is_cut)}},
            sample_charts(loaders)};
  }

  void report(const SearchSetup& /*setup*/, CheckReport& report) const override {
    const Json& counts = report.json["data"] = report.tally.measured;
    if (counts.is_null()) return;
    std::size_t samples = 0;
    std::size_t epochs = 0;
    for (const Json& loader : counts["loaders"]) {
      epochs = std::max(epochs, loader["epochs"].size());
      for (const Json& epoch : loader["epochs"]) {
        samples += epoch["once"].get<std::size_t>() + epoch["more_often"].get<std::size_t>();
      }
    }
    if (samples == 0 && report.tally.causes.empty()) {
      report.why_not_run = "its loader's batches hold no tensors, arrays or text";
      report.is_not_applicable = true;
      return;
    }
    report.summary = fmt::format("{} in {}", counted(samples, "sample"), counted(epochs, "epoch"));
    report.text = fmt::format("How often each sample appears in an epoch\n{}\n",
                              indented(epoch_table(counts["loaders"])));
    if (epochs < 2) {
      report.gaps.push_back(
          {report.name, "epochs", "data: whether epochs differ, since the job makes only one."});
    }
    if (counts["cut"] == true) {
      report.gaps.push_back({report.name, "later samples",
                             fmt::format("data: a rank's samples after the first {}.",
                                         sim::job::LoaderLog::kMostSamples)});
    }
  }
};

}  // namespace

const Check& data_check() {
  static const DataCheck check;
  return check;
}

}  // namespace derail::props::job
