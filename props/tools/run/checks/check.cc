#include "props/tools/run/checks/check.h"

#include <fmt/format.h>

#include "model/env/error.h"
#include "props/tools/run/job_runner.h"
#include "props/tools/run/judge.h"

namespace derail::props::job {

Judgement Check::judge(const PlayedRun& run) const {
  return {compare_with_uninterrupted(run.reference, run.jobs, run.events)};
}

void Check::report(const SearchSetup& setup, CheckReport& report) const {
  if (setup.reference.incomparable.empty()) return;
  report.no_verdict =
      fmt::format("the {} check could not compare: {}.", name(), setup.reference.incomparable);
}

void Check::require_finished(const JobLog& log, std::string_view how) const {
  if (log.end == sim::job::JobEnd::finished) return;
  throw UsageError(fmt::format("the job does not finish {}; --skip {} leaves that check out. {}",
                               how, name(), failure_of(log)));
}

Json Check::figures_of(const Json& measured) const {
  if (drawing().empty() || measured.is_null()) return Json::object();
  return {{"picture", {{"script", drawing()}, {"data", measured}}}};
}

}  // namespace derail::props::job
