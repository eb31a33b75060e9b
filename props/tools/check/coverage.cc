#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <functional>
#include <iterator>

#include "model/os/interrupts.h"
#include "model/text/words.h"
#include "props/findings/text.h"
#include "props/harness/terminal.h"
#include "props/tools/check/report.h"
#include "props/zoo/catalog.h"
#include "sim/fault_plan.h"

namespace derail::props {
namespace {

/// The names whose count is above 0, or with `counted_at_all` false, the others.
std::vector<std::string> names_of(const Counts& counts, bool counted_at_all = true) {
  std::vector<std::string> names;
  for (const auto& [name, count] : counts) {
    if ((count > 0) == counted_at_all) names.push_back(name);
  }
  return names;
}

/// "name 12, name 3", wrapped, under a label.
std::string count_lines(std::string_view label, const Counts& counts) {
  constexpr std::size_t kWidth = 100;
  std::string text = fmt::format("{:<9}", label);
  std::size_t line_start = 0;
  for (const auto& [name, count] : counts) {
    const std::string item = fmt::format(" {} {},", name, count);
    if (text.size() - line_start + item.size() > kWidth) {
      line_start = text.size() + 1;
      text += fmt::format("\n{:9}", "");
    }
    text += item;
  }
  if (counts.empty()) return text + " none\n";
  text.back() = '\n';
  return text;
}

/// Also of the invariants that no run evaluated.
Counts evaluations_of(const CheckCoverage& coverage) {
  Counts counts = coverage.found.tally.invariants;
  std::vector invariants = {kNoCrash, kNoDeadlock, kCollectivesMatch};
  for (const ListedSuite& listed : coverage.options.suites) {
    std::ranges::copy(listed.suite->invariants(), std::back_inserter(invariants));
  }
  for (const Invariant& invariant : invariants) counts.emplace(invariant.name, 0);
  return counts;
}

/// Also of those that no run needed.
Counts excuses_of(const Tally& tally) {
  Counts counts = tally.excuses;
  for (const std::string_view name : excuse_names()) counts.emplace(name, 0);
  return counts;
}

/// Those that were meant, and that a program without LibTorch lacks.
std::vector<std::string> suites_needing_tensors(const CheckCoverage& coverage) {
  std::vector<std::string> absent;
  if (coverage.all_suites) absent = suite_names();
  for (const ListedSuite& listed : all_suites()) {
    std::erase(absent, listed.suite->name());
  }
  return absent;
}

/// Whether a suite that has `property` made a run.
bool ran_suite_that(const CheckCoverage& coverage,
                    const std::function<bool(const Suite&)>& property) {
  return std::ranges::any_of(coverage.options.suites, [&](const ListedSuite& listed) {
    return coverage.found.tally.suites.contains(listed.suite->name()) && property(*listed.suite);
  });
}

void add_suite_gaps(const CheckCoverage& coverage, std::vector<Gap>& gaps) {
  if (const std::vector<std::string> absent = suites_needing_tensors(coverage); !absent.empty()) {
    gaps.push_back({"check", "the suites that need tensors",
                    fmt::format("The {} suites need tensors. {}", in_prose(absent),
                                coverage.how_to_get_tensors)});
  }
  for (const ListedSuite& listed : all_suites()) {
    const std::string suite(listed.suite->name());
    if (!coverage.all_suites || coverage.found.tally.suites.contains(suite)) continue;
    gaps.push_back({suite, "every invariant",
                    fmt::format("The {} suite, which {}.", suite,
                                coverage.bounds && !listed.enumerate ? "has no exhaustive search"
                                                                     : "got no run")});
  }
}

void add_engine_gaps(const CheckCoverage& coverage, std::vector<Gap>& gaps) {
  const SearchOptions& options = coverage.options;
  if (ran_suite_that(coverage, &Suite::tests_engine)) {
    if (!options.space.config) return;
    gaps.push_back({"check", "DeepSpeed",
                    fmt::format("DeepSpeed itself: only derail's reference ran under this config. "
                                "`derail conform deepspeed --config {}` tests DeepSpeed.",
                                shell_quoted(coverage.config_file))});
    return;
  }
  std::vector<std::string> unused;
  if (options.space.config) unused.emplace_back("--config");
  if (options.space.gas) unused.emplace_back("--gas");
  if (options.run.device != "cpu") unused.emplace_back("--device");
  if (unused.empty()) return;
  gaps.push_back(
      {"check", "the engine", in_prose(unused) + ", since no suite that ran has an engine."});
}

}  // namespace

Json CheckCoverage::json() const {
  const Tally& tally = found.tally;
  Json all = {{"events", tally.events},
              {"suites", tally.suites},
              {"storage", tally.storage},
              {"faults", tally.faults},
              {"invariants", evaluations_of(*this)},
              {"excuses", excuses_of(tally)},
              {"probes", tally.probes},
              {"probes_not_reached", names_of(tally.probes, false)},
              {"suites_needing_tensors", suites_needing_tensors(*this)}};
  if (!bounds && options.strategy == SearchStrategy::guided) {
    all["guided"] = {{"features", found.features}, {"scenarios_kept", found.scenarios_kept}};
  }
  if (bounds) {
    all["exhaustive"] = {{"bound", bounds->preemptions},
                         {"length", bounds->length},
                         {"scenarios", found.covered},
                         {"complete", found.complete},
                         {"two_jobs",
                          {{"detours", bounds->detours},
                           {"scenarios", found.races.scenarios},
                           {"runs", found.races.runs},
                           {"reduced", found.races.reduced}}}};
  }
  return all;
}

std::string CheckCoverage::counters_text() const {
  const Tally& tally = found.tally;
  std::string text = count_lines("suites", tally.suites) + count_lines("storage", tally.storage) +
                     count_lines("faults", tally.faults) + "\nevaluated  invariant\n";
  for (const auto& [name, count] : evaluations_of(*this)) {
    text += fmt::format("{:>9}  {}\n", count, name);
  }
  text += "\n     runs  excuse\n";
  for (const auto& [name, count] : excuses_of(tally)) {
    text += fmt::format("{:>9}  {}\n", count, name);
  }
  const std::vector<std::string> unreached = names_of(tally.probes, false);
  text += fmt::format("\n{} of {} probes reached", tally.probes.size() - unreached.size(),
                      tally.probes.size());
  return text + (unreached.empty() ? "\n\n" : "; never reached:\n" + indented(unreached) + "\n");
}

std::vector<std::string> CheckCoverage::tested() const {
  const Tally& tally = found.tally;
  if (tally.suites.empty()) return {"Nothing."};
  std::vector<std::string> suites;
  for (const auto& [suite, runs] : tally.suites) {
    suites.push_back(fmt::format("{} {}", suite, runs));
  }
  std::vector<std::string> sentences = {
      fmt::format("The reference, simulated. Runs: {}.", fmt::join(suites, ", ")),
      fmt::format("{}, on {} storage, under {} of fault.",
                  counted(names_of(tally.invariants).size(), "invariant"),
                  in_prose(names_of(tally.storage)), counted(tally.faults.size(), "kind"))};
  for (const auto& [suite, scenarios] : found.covered) {
    sentences.push_back(
        fmt::format("{}: {}: every {}.", suite, counted(scenarios, "scenario"),
                    find_suite(suite, "--suite").explores
                        ? fmt::format("schedule of up to {}, with every crash point",
                                      counted(bounds->preemptions, "preemption"))
                        : fmt::format("sequence of up to {}", counted(bounds->length, "call"))));
  }
  if (found.races.scenarios > 0) {
    sentences.push_back(fmt::format(
        "Two jobs: {}: every run with up to {} from the default order (a detour is a task switch, "
        "a crash or a late request). That took {}; {} were skipped as equivalent to others.",
        counted(found.races.scenarios, "scenario"), counted(bounds->detours, "detour"),
        counted(found.races.runs, "run"), counted(found.races.reduced, "detour")));
  }
  return sentences;
}

std::vector<Gap> CheckCoverage::gaps() const {
  std::vector<Gap> all;
  add_suite_gaps(*this, all);
  add_engine_gaps(*this, all);
  if (bounds && !found.complete) {
    all.push_back({"check", "the rest of the scenarios", "The rest of the exhaustive search."});
  }
  std::vector<std::string> storage;
  for (const std::string_view name : sim::profile_names()) {
    if (!found.tally.storage.contains(name)) storage.emplace_back(name);
  }
  std::vector<std::string> rest;
  if (!storage.empty()) rest.push_back(in_prose(storage) + " storage");
  if (const std::size_t idle = names_of(evaluations_of(*this), false).size(); idle > 0) {
    rest.push_back(counted(idle, "invariant"));
  }
  if (const std::size_t missed = names_of(found.tally.probes, false).size(); missed > 0) {
    rest.push_back(fmt::format("{} of {} rare branches", missed, found.tally.probes.size()));
  }
  if (!rest.empty()) {
    all.push_back({"check", "what no run reached",
                   fmt::format("No run reached {}. See --counters.", fmt::join(rest, "; "))});
  }
  return all;
}

std::string CheckCoverage::why_no_pass() const {
  if (interrupted()) return "the search was interrupted.";
  if (found.tally.runs == 0) return "no run was made. Give a longer --time.";
  if (!found.findings.empty()) return {};
  if (bounds && !found.complete) return "the time ran out before the exhaustive search ended.";
  const Bug* bug = options.run.bug;
  if (bug == nullptr) return {};
  if (found.tally.invariants.contains(bug->invariant) &&
      ran_suite_that(*this, [&](const Suite& suite) { return suite.can_catch(*bug); })) {
    return {};
  }
  return fmt::format("the bug {} breaks {}, and no run checked that. Make more runs{}.", bug->name,
                     bug->invariant, all_suites ? "" : ", or leave --suite out");
}

}  // namespace derail::props
