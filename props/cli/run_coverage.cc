#include "props/cli/run_coverage.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "model/os/interrupts.h"
#include "model/text/words.h"
#include "props/cli/run_files.h"
#include "props/tools/run/causes.h"

namespace derail::cli {

using props::job::Check;
using props::job::CheckTally;
using props::job::kChecks;

const CheckTally* RunCoverage::tally_of(Check check) const {
  const auto tally = found.checks.find(check);
  if (tally == found.checks.end()) return nullptr;
  const bool tells_nothing = check == Check::gradients && tally->second.causes.empty() &&
                             (found.gradients.is_null() || found.gradients["known"] == 0) &&
                             (!has_other_form || !why_forms_not_compared().empty());
  return tells_nothing ? nullptr : &tally->second;
}

std::uint64_t RunCoverage::planned_for(Check check) const {
  return std::ranges::count(plan.planned(), check, &props::job::Case::check);
}

std::uint64_t RunCoverage::planned_runs() const {
  std::uint64_t runs = 0;
  for (const auto& [check, tally] : found.checks) runs += tally.planned_runs;
  return runs;
}

bool RunCoverage::is_not_applicable(Check check) const {
  return asked.contains(check) && plan.obstacle(check).is_not_applicable;
}

std::string RunCoverage::why_not_run(Check check) const {
  if (plan.obstacle(check)) return plan.obstacle(check).reason;
  if (found.checks.contains(check)) {
    return "derail can tell the weight of no backward; --skip gradients leaves that check out";
  }
  return interrupted() ? "the search was interrupted" : "the search ended before its first run";
}

std::string RunCoverage::summary_of(Check check) const {
  if (check == Check::gradients && !found.gradients.is_null()) {
    return fmt::format("{} of backwards in {}", counted(found.gradients["known"], "weight"),
                       counted(found.gradients["updates"], "update"));
  }
  std::vector<std::string> kinds;
  for (const auto& [kind, count] : tally_of(check)->kinds) kinds.push_back(counted(count, kind));
  return in_prose(kinds);
}

std::string RunCoverage::why_forms_not_compared() const {
  return found.gradients.is_null() ? why_not_run(Check::gradients)
                                   : found.gradients["same_as"]["obstacle"].get<std::string>();
}

Json RunCoverage::same_as_json() const {
  const std::string obstacle = why_forms_not_compared();
  const bool ran = obstacle.empty();
  const std::string cause(props::job::kUpdateDiffers.invariant.name);
  const bool failed = ran && found.checks.at(Check::gradients).causes.contains(cause);
  const std::uint64_t updates =
      ran ? found.gradients["same_as"]["updates"].get<std::uint64_t>() : 0;
  return {{"name", "same-as"},
          {"result", !ran     ? "not-run"
                     : failed ? "failed"
                              : "held"},
          {"reason", !ran     ? obstacle
                     : failed ? cause
                              : counted(updates, "update") + " alike"},
          {"runs", ran ? 1 : 0},
          {"planned", 1},
          {"planned_runs", ran ? 1 : 0},
          {"tried", {{"update", updates}}}};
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
                      {"result", is_not_applicable(check) ? "not-applicable"
                                 : !ran                   ? "not-run"
                                 : held                   ? "held"
                                                          : "failed"},
                      {"reason", !ran   ? why_not_run(check)
                                 : held ? summary_of(check)
                                        : fmt::format("{}", fmt::join(tally.causes, ", "))},
                      {"runs", tally.runs},
                      {"planned", planned_for(check)},
                      {"planned_runs", tally.planned_runs},
                      {"tried", tally.kinds}});
  }
  if (has_other_form) checks.push_back(same_as_json());
  return checks;
}

std::vector<std::string> RunCoverage::tested() const {
  std::vector<std::string> lines;
  if (reference.works() && !found.checks.empty()) {
    lines.push_back(fmt::format("A job of {} on {}{}.", counted(reference.updates(), "update"),
                                counted(reference.unbroken.ranks.size(), "rank"),
                                reference.save_updates.empty()
                                    ? ""
                                    : ", with " + counted(reference.save_updates.size(), "save")));
  }
  for (const auto& [check, tally] : found.checks) {
    if (tally_of(check) == nullptr) continue;
    const std::vector<std::string> causes(tally.causes.begin(), tally.causes.end());
    lines.push_back(causes.empty() ? fmt::format("{} held: {}.", name_of(check), summary_of(check))
                                   : fmt::format("{} found {}. It tried {}.", name_of(check),
                                                 in_prose(causes), summary_of(check)));
  }
  if (has_other_form && why_forms_not_compared().empty()) {
    const Json same_as = same_as_json();
    lines.push_back(fmt::format("same-as {}: {}.", same_as["result"].get<std::string>(),
                                same_as["reason"].get<std::string>()));
  }
  return lines;
}

std::vector<Gap> RunCoverage::gaps() const {
  std::vector<Gap> gaps;
  for (const Check check : asked) {
    const std::string name(name_of(check));
    const CheckTally* tally = tally_of(check);
    if (is_not_applicable(check)) {
      gaps.push_back({name, "not applicable",
                      fmt::format("{} is not applicable: {}.", name, why_not_run(check))});
    } else if (tally == nullptr) {
      gaps.push_back({name, "not run", fmt::format("{}: {}.", name, why_not_run(check))});
    } else if (tally->planned_runs < planned_for(check)) {
      gaps.push_back({name, "the other planned runs",
                      fmt::format("{}: {} of its {}. Without --time and --runs, all are made.",
                                  name, planned_for(check) - tally->planned_runs,
                                  counted(planned_for(check), "planned run"))});
    }
  }
  if (has_other_form && !why_forms_not_compared().empty()) {
    gaps.push_back({"gradients", "same-as", fmt::format("same-as: {}.", why_forms_not_compared())});
  }
  for (const Json& doubt : found.gradients.is_null() ? Json() : found.gradients["cannot_tell"]) {
    gaps.push_back({"gradients", "some weights", "gradients: " + doubt.get<std::string>()});
  }
  for (const std::string& refusal : reference.unbroken.refused_connections) {
    gaps.push_back({"run", "the network", refusal});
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
    if (!tally.causes.empty() || tally_of(check) == nullptr) continue;
    cases.push_back({.group = std::string(name_of(check)),
                     .name = "every cause",
                     .headline = summary_of(check),
                     .partial = is_partial()});
  }
  return cases;
}

std::optional<std::string> RunCoverage::why_no_pass() const {
  if (interrupted()) return "the search was interrupted.";
  if (reference.works() && reference.updates() == 0) return why_no_update(reference);
  if (!reference.unrepeated_failure.empty()) {
    return "one unbroken run of the job failed, and that did not repeat: " +
           reference.unrepeated_failure;
  }
  for (const Check check : asked) {
    if (is_not_applicable(check)) continue;
    // One that the user's own limit left no turn is only partial.
    if (tally_of(check) == nullptr && (plan.obstacle(check) || found.checks.contains(check))) {
      return fmt::format("the {} check could not run: {}.", name_of(check), why_not_run(check));
    }
    if (check != Check::gradients && !reference.incomparable.empty()) {
      return fmt::format("the {} check could not compare: {}.", name_of(check),
                         reference.incomparable);
    }
  }
  if (has_other_form && !why_forms_not_compared().empty()) {
    return fmt::format("the two forms of --same-as could not be compared: {}.",
                       why_forms_not_compared());
  }
  const auto ran = [&](Check check) { return tally_of(check) != nullptr; };
  if (std::ranges::none_of(kChecks, ran)) return "no check held or failed.";
  return std::nullopt;
}

std::string RunCoverage::reservations() const {
  std::string text;
  if (is_partial()) {
    text += fmt::format("; partial: {} of {}", planned_runs(),
                        counted(plan.planned().size(), "planned run"));
  }
  std::vector<std::string> names;
  for (const Check check : kChecks) {
    if (is_not_applicable(check)) names.emplace_back(name_of(check));
  }
  return names.empty() ? text : fmt::format("{}; not applicable: {}", text, in_prose(names));
}

}  // namespace derail::cli
