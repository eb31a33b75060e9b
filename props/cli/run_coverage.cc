#include "props/cli/run_coverage.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "model/os/interrupts.h"
#include "model/text/words.h"

namespace derail::cli {

using props::job::Check;
using props::job::CheckTally;
using props::job::kChecks;

const CheckTally* RunCoverage::tally_of(Check check) const {
  const auto tally = found.checks.find(check);
  return tally == found.checks.end() ? nullptr : &tally->second;
}

std::uint64_t RunCoverage::planned_for(Check check) const {
  return std::ranges::count(plan.planned(), check, &props::job::Case::check);
}

std::string RunCoverage::why_not_run(Check check) const {
  if (!plan.obstacle(check).empty()) return plan.obstacle(check);
  return interrupted() ? "the search was interrupted" : "the search ended before its first run";
}

std::string RunCoverage::summary_of(Check check) const {
  std::vector<std::string> kinds;
  for (const auto& [kind, count] : tally_of(check)->kinds) kinds.push_back(counted(count, kind));
  return in_prose(kinds);
}

std::uint64_t RunCoverage::runs() const {
  std::uint64_t runs = 0;
  for (const auto& [check, tally] : found.checks) runs += tally.runs;
  return runs;
}

Json RunCoverage::checks_json() const {
  Json checks = Json::array();
  for (const Check check : kChecks) {
    const CheckTally* ran = tally_of(check);
    const CheckTally tally = ran != nullptr ? *ran : CheckTally();
    const bool held = tally.causes.empty();
    checks.push_back({{"name", name_of(check)},
                      {"result", !ran   ? "not-run"
                                 : held ? "held"
                                        : "failed"},
                      {"reason", !ran   ? why_not_run(check)
                                 : held ? summary_of(check)
                                        : fmt::format("{}", fmt::join(tally.causes, ", "))},
                      {"runs", tally.runs},
                      {"planned", planned_for(check)},
                      {"planned_runs", tally.planned_runs},
                      {"tried", tally.kinds}});
  }
  return checks;
}

std::vector<std::string> RunCoverage::tested() const {
  std::vector<std::string> lines;
  if (reference.works() && !found.checks.empty()) {
    lines.push_back(fmt::format(
        "A job of {} on {}{}.", counted(reference.updates(), "update"),
        counted(reference.unbroken.ranks.size(), "rank"),
        reference.saves.empty() ? "" : ", with " + counted(reference.saves.size(), "save")));
  }
  for (const auto& [check, tally] : found.checks) {
    lines.push_back(fmt::format("{} {}: {}.", name_of(check),
                                tally.causes.empty() ? "held" : "failed", summary_of(check)));
  }
  return lines;
}

std::vector<Gap> RunCoverage::gaps() const {
  std::vector<Gap> gaps;
  for (const Check check : asked) {
    const std::string name(name_of(check));
    const CheckTally* tally = tally_of(check);
    if (tally == nullptr) {
      gaps.push_back({name, "not run", fmt::format("{}: {}.", name, why_not_run(check))});
    } else if (tally->planned_runs < planned_for(check)) {
      gaps.push_back({name, "the other planned runs",
                      fmt::format("{}: {} of its {}; give it more --time.", name,
                                  planned_for(check) - tally->planned_runs,
                                  counted(planned_for(check), "planned run"))});
    }
  }
  if (!reference.incomparable.empty()) {
    gaps.push_back(
        {"run", "comparisons",
         "Whether any run gives the right weights, since " + reference.incomparable + "."});
  }
  if (tally_of(Check::preempt) != nullptr && !plan.loses_power()) {
    gaps.push_back({"preempt", "power loss", "Power loss, which --model power adds."});
  }
  return gaps;
}

std::vector<props::ReportCase> RunCoverage::held_cases() const {
  std::vector<props::ReportCase> cases;
  for (const auto& [check, tally] : found.checks) {
    if (!tally.causes.empty()) continue;
    cases.push_back({std::string(name_of(check)), "every cause", false, summary_of(check)});
  }
  return cases;
}

std::optional<std::string> RunCoverage::why_no_pass() const {
  if (interrupted()) return "the search was interrupted.";
  if (found.checks.empty()) return "none of the checks could run.";
  return std::nullopt;
}

}  // namespace derail::cli
