#include "props/harness/replay.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include "model/env/error.h"
#include "model/env/hash.h"
#include "model/env/probe.h"
#include "model/os/interrupts.h"
#include "model/text/words.h"
#include "props/cli/commands.h"
#include "props/cli/shared_flags.h"
#include "props/cli/tensors.h"
#include "props/cli/verdict.h"
#include "props/findings/text.h"
#include "props/tools/run/job_runner.h"

namespace derail::cli {
namespace {

struct ReplayFlags {
  std::vector<std::string> files;
  std::string bug;
  bool no_bug = false;
  bool allows_network = false;
  WorkerFlags workers;
  ReportFlags reports;
};

struct Replayed {
  props::Scenario scenario;
  props::RunOptions options;
  /// What --json prints for it; null until it has run.
  Json verdict;
  bool lost_worker = false;
  bool may_be_stale = true;
};

/// Scenarios that a release has stored may name these, though their branches are gone.
constexpr std::array kRemovedProbes = {
    "commit: a step is listed twice, but had no manifest in between",
    "commit: another job committed while the keys were listed",
    "corner: a late manifest lands during a listing",
    "corner: a step is saved again while it is inspected",
    "corner: an earlier save has taken the place of the chosen one",
    "survey: a directory is between two saves",
    "survey: a step is listed twice, but was vacant in between",
    "survey: the directory changed meanwhile"};

bool is_removed_probe(const std::string& probe) {
  return std::ranges::count(kRemovedProbes, probe) > 0;
}

void require_known_probes(const props::Scenario& scenario) {
  std::vector<std::string_view> names;
  for (const ProbeSite* site : probe_sites()) names.push_back(site->name);
  for (std::size_t i = 0; i < scenario.reaches.size(); ++i) {
    const std::string& probe = scenario.reaches[i];
    if (std::ranges::count(names, probe) > 0 || is_removed_probe(probe)) continue;
    const auto nearest = nearest_word(probe, names);
    throw UsageError(fmt::format(
        "{}: reaches[{}]: there is no probe \"{}\"{}", scenario.source, i, shortened(probe, 100),
        nearest ? fmt::format("; did you mean \"{}\"?", *nearest)
                : ". `derail check --runs 1 --json` names them all, under \"probes\"."));
  }
}

Replayed load(const ReplayFlags& flags, const std::string& file) {
  props::Scenario scenario = props::read_scenario(file);
  const props::Suite& suite = *props::find_suite(scenario.suite, file + ": suite").suite;
  std::vector<std::string_view> names = {props::kNoCrash.name, props::kNoDeadlock.name,
                                         props::kCollectivesMatch.name};
  for (const props::Invariant& invariant : suite.invariants()) names.push_back(invariant.name);
  if (!scenario.expect.empty() && std::ranges::count(names, scenario.expect) == 0) {
    throw UsageError(fmt::format("{}: expect.violates: {}", file,
                                 unknown_word("invariant", scenario.expect, names)));
  }
  // A failure may shrink to no ops, and its file is then worth keeping.
  if (scenario.workload.contains("ops") && scenario.workload["ops"] == Json::array() &&
      scenario.found.empty() && scenario.expect.empty()) {
    throw UsageError(file + ": workload.ops: it is empty, so nothing would be tested.");
  }
  if (const auto targets = suite.fault_targets()) {
    props::require_possible_addresses(scenario, *targets);
  }
  require_known_probes(scenario);
  // Another bug, or none, makes other calls.
  const bool changes_bug = !flags.bug.empty() || (flags.no_bug && !scenario.bug.empty());
  const bool may_be_stale = changes_bug || !props::must_not_be_stale(scenario) ||
                            std::ranges::any_of(scenario.reaches, is_removed_probe);
  props::RunOptions options{.device = flags.workers.device};
  if (!flags.bug.empty()) {
    options.bug = &props::find_bug(flags.bug, "--bug");
  } else if (!scenario.bug.empty() && flags.no_bug) {
    // What the file says will fail is the bug's doing.
    scenario.expect = scenario.found = "";
  } else if (!scenario.bug.empty()) {
    options.bug = &props::find_bug(scenario.bug, file + ": bug");
    // A search records the bug that it planted, also where that had no part in the failure.
    if (scenario.found.empty()) require_suite_for(*options.bug, suite, file + ": bug");
  }
  return {.scenario = std::move(scenario), .options = options, .may_be_stale = may_be_stale};
}

const props::Suite& suite_of(const Replayed& entry) {
  return *props::find_suite(entry.scenario.suite, "suite").suite;
}

Json run_one(const Replayed& entry, props::Worker& worker) {
  props::Replay replay = props::replay(suite_of(entry), entry.scenario, entry.options,
                                       [&] { return worker.keep_going(); });
  if (const props::Bug* bug = entry.options.bug;
      bug != nullptr && !suite_of(entry).can_catch(*bug)) {
    replay.notes.push_back(
        fmt::format("the {} suite does not test what the bug breaks", entry.scenario.suite));
  }
  const auto& violation = replay.outcome.violation;
  return {{"scenario", props::to_json(replay.scenario)},
          {"only_invariant", replay.only_invariant},
          {"verdict",
           {{"invariant", violation ? Json(violation->invariant) : Json()},
            {"explanation", violation ? Json(violation->explanation) : Json()},
            {"story", props::story_lines(replay.outcome)},
            {"notes", replay.notes},
            {"stale", replay.is_stale},
            {"runs", replay.runs},
            {"digest", to_hex(replay.outcome.digest)}}}};
}

void run_all(const ReplayFlags& flags, std::vector<Replayed>& entries) {
  props::WorkPlan plan = flags.workers.plan();
  plan.items = entries.size();
  plan.work = [&](std::uint64_t item, props::Worker& worker) {
    Json message = run_one(entries[item], worker);
    message["item"] = item;
    if (worker.keep_going()) worker.send(message);
  };
  plan.on_message = [&](const Json& message) {
    Replayed& entry = entries[message["item"].get<std::size_t>()];
    entry.scenario = props::scenario_from_json(message["scenario"], entry.scenario.source);
    entry.options.only_invariant = message["only_invariant"].get<std::string>();
    entry.verdict = message["verdict"];
    return true;
  };
  plan.on_lost = [&](std::uint64_t item, const std::string& how) {
    const props::FailedRun finding = props::lost_run(0, entries[item].scenario, how);
    entries[item].lost_worker = true;
    entries[item].verdict = {{"invariant", finding.scenario.found},
                             {"explanation", finding.explanation},
                             {"story", finding.story},
                             {"notes", Json::array()},
                             {"stale", false},
                             {"runs", 1},
                             {"digest", nullptr}};
    return true;
  };
  props::run_in_workers(plan);
}

props::ReportCase describe(const Replayed& entry, Result& result) {
  const props::Scenario& scenario = entry.scenario;
  const Json& verdict = entry.verdict;
  const bool violated = verdict["invariant"].is_string();
  const std::string invariant = violated ? verdict["invariant"].get<std::string>() : "";
  const bool fails_as_stale =
      verdict["stale"].get<bool>() && !entry.may_be_stale && scenario.expect.empty();
  const bool as_expected = invariant == scenario.expect && !fails_as_stale;
  const std::string heading = fails_as_stale ? "FAILED to do what it describes"
                              : !violated    ? (as_expected ? "passed" : "FAILED to violate")
                              : as_expected  ? "passed: as expected, it violates"
                                             : "FAILED";
  const std::string& named = violated ? invariant : scenario.expect;
  const std::string title = named.empty() ? heading : fmt::format("{} {}", heading, named);

  std::vector<std::string> lines;
  if (violated) lines = verdict["story"].get<std::vector<std::string>>();
  for (const Json& note : verdict["notes"]) lines.push_back("note: " + note.get<std::string>());
  result.text +=
      fmt::format("{}   {}{}, {}\n{}", title, scenario.source,
                  entry.options.bug != nullptr ? ", with the bug " + entry.options.bug->name : "",
                  counted(verdict["runs"].get<std::uint64_t>(), "run"), props::indented(lines));

  Json json = {{"file", scenario.source}, {"passed", as_expected}};
  json.update(verdict);
  result.json["scenarios"].push_back(json);
  if (violated) {
    result.json["violations"].push_back({{"invariant", invariant}, {"file", scenario.source}});
  }
  if (!as_expected) result.status = Status::found;
  if (!violated) {
    const auto story = verdict["story"].get<std::vector<std::string>>();
    lines.insert(lines.begin(), story.begin(), story.end());
  }
  using enum props::ReportCase::Verdict;
  return {scenario.suite, violated ? invariant + " in " + scenario.source : scenario.source,
          as_expected ? passed : failed, title, lines};
}

Result replay(const ReplayFlags& flags) {
  if (flags.no_bug && !flags.bug.empty()) throw UsageError("give --bug or --no-bug, not both");
  if (flags.workers.device != "cpu") require_tensors("--device " + flags.workers.device);
  for (const std::string& file : flags.files) {
    // A pipe can be read only once, and only its text says whether it needs tensors.
    std::error_code ignored;
    if (std::filesystem::is_other(file, ignored)) prefer_tensors();
  }
  std::vector<Replayed> entries;
  entries.reserve(flags.files.size());
  for (const std::string& file : flags.files) entries.push_back(load(flags, file));
  // One bug may be tried on files of every suite.
  const auto can_catch = [](const Replayed& entry) {
    return suite_of(entry).can_catch(*entry.options.bug);
  };
  if (!flags.bug.empty() && std::ranges::none_of(entries, can_catch)) {
    require_suite_for(*entries[0].options.bug, suite_of(entries[0]), "--bug");
  }
  catch_interrupts();
  if (flags.allows_network) props::job::JobRunner::allow_network();
  for (const Replayed& entry : entries) {
    suite_of(entry).prepare(JsonView(entry.scenario.workload, entry.scenario.source, "workload"));
  }
  run_all(flags, entries);

  Result result{.json = {{"scenarios", Json::array()}, {"violations", Json::array()}}};
  std::vector<props::ReportCase> cases;
  for (const Replayed& entry : entries) {
    if (entry.verdict.is_null()) continue;
    cases.push_back(describe(entry, result));
    if (!entry.lost_worker) flags.reports.add_events(cases.back(), entry.scenario, entry.options);
  }
  if (cases.size() < entries.size()) {
    result.text += fmt::format("Interrupted after {} of {}.\n", cases.size(), entries.size());
    cases.push_back(props::could_not_run_case("replay", "not every scenario was run."));
    withhold_pass(cases.back().headline, result);
  }
  flags.reports.write("derail replay", cases);
  return result;
}

}  // namespace

void add_replay_command(Command& derail) {
  Command command = derail.add_command(
      "replay", "Repeat the failure that a scenario file describes, and explain it",
      {"derail replay derail-out/restart-fails.json --html report.html",
       "derail replay --no-bug fixtures/scenarios/zoo/*.json"});
  const auto flags = std::make_shared<ReplayFlags>();
  command.required_texts("FILE", flags->files, "Scenario files");
  command.text("--bug", flags->bug,
               "For the simulator's scenarios: plant this bug, whatever the files say");
  command.flag("--no-bug", flags->no_bug,
               "For the simulator's scenarios: plant no bug, whatever the files say");
  command.flag("--allow-network", flags->allows_network,
               "Let a training job that is replayed use the network");
  flags->workers.declare(command);
  flags->reports.declare(command);
  command.on_run([flags] {
    return reporting_errors(flags->reports, "replay", [&] { return replay(*flags); });
  });
}

}  // namespace derail::cli
