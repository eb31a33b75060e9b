#include <fmt/format.h>

#include <algorithm>

#include "model/env/files.h"
#include "model/os/interrupts.h"
#include "props/cli/commands.h"
#include "props/cli/shared_flags.h"
#include "props/cli/tensors.h"
#include "props/harness/hunt.h"
#include "props/harness/terminal.h"

namespace derail::cli {
namespace {

struct ZooFlags {
  bool list = false;
  std::int64_t seed = 1;
  std::int64_t runs = 50'000;
  std::string bug;
  std::string out;
  WorkerFlags workers;
};

Json bug_json(const props::Bug& bug) {
  return {{"name", bug.name},
          {"summary", bug.summary},
          {"origin", bug.origin},
          {"invariant", bug.invariant}};
}

Result list(const std::vector<const props::Bug*>& bugs) {
  Result result;
  for (const props::Bug* bug : bugs) {
    result.text += fmt::format("{}\n  {}\n  From {}. Caught by {}.\n", bug->name, bug->summary,
                               bug->origin, bug->invariant);
    result.json["bugs"].push_back(bug_json(*bug));
  }
  return result;
}

void shrink_catches(const props::SearchOptions& options, std::vector<props::Hunt>& hunts) {
  std::vector<props::FailedRun> findings;
  std::vector<const props::Bug*> bugs;
  for (const props::Hunt& hunt : hunts) {
    if (hunt.finding) findings.push_back(*hunt.finding);
    bugs.push_back(hunt.bug);
  }
  props::show_progress("shrinking");
  props::shrink_findings(options, findings, bugs);
  auto next = findings.begin();
  for (props::Hunt& hunt : hunts) {
    if (hunt.finding) hunt.finding = *next++;
  }
}

Result zoo(const ZooFlags& flags) {
  require_tensors("derail zoo");
  std::vector<const props::Bug*> bugs;
  std::size_t name_width = 0;
  for (const props::Bug& bug : props::all_bugs()) {
    bugs.push_back(&bug);
    name_width = std::max(name_width, bug.name.size());
  }
  if (!flags.bug.empty()) bugs = {&props::find_bug(flags.bug, "--bug")};
  if (flags.list) return list(bugs);

  const props::SearchOptions options{.suites = props::suites_with_bugs(),
                                     .seed = static_cast<std::uint64_t>(flags.seed),
                                     .run = {.device = flags.workers.device},
                                     .runs = flags.runs,
                                     .workers = flags.workers.plan()};
  catch_interrupts();
  const auto started = std::chrono::steady_clock::now();
  std::vector<props::Hunt> hunts = props::hunt(options, bugs);
  const std::chrono::duration<double> took = std::chrono::steady_clock::now() - started;
  if (!flags.out.empty() && !interrupted()) shrink_catches(options, hunts);

  Result result{.text =
                    fmt::format("        {:<{}}  {:>6}  invariant\n", "bug", name_width, "runs")};
  std::size_t caught = 0;
  for (const props::Hunt& hunt : hunts) {
    Json json = bug_json(*hunt.bug);
    json.update({{"caught", hunt.finding.has_value()}, {"runs", hunt.runs}});
    result.text += fmt::format("{}  {:<{}}  {:>6}  {}\n", hunt.finding ? "caught" : "MISSED",
                               hunt.bug->name, name_width, hunt.runs,
                               hunt.trouble.empty() ? hunt.bug->invariant : hunt.trouble);
    caught += hunt.finding ? 1 : 0;
    if (hunt.finding && !flags.out.empty()) {
      const std::string file = join_path(flags.out, hunt.bug->name + ".json");
      props::write_output(file, props::format_scenario(hunt.finding->scenario));
      json.update({{"file", file}, {"story", hunt.finding->story}});
    }
    result.json["bugs"].push_back(json);
  }
  result.text += fmt::format("\n{}{} of {} caught in {:.1f} s   seed {}\n",
                             interrupted() ? "Interrupted: " : "", caught, bugs.size(),
                             took.count(), flags.seed);
  result.json.update({{"seed", flags.seed}, {"seconds", took.count()}});
  if (caught < bugs.size()) result.status = interrupted() ? Status::could_not_run : Status::found;
  if (result.status == Status::could_not_run) result.json["error"] = "the hunt was interrupted.";
  return result;
}

}  // namespace

void add_zoo_command(Command& derail) {
  Command command = derail.add_command(
      "zoo",
      "Plant known bugs in derail's own engine and manager, and see that the simulator finds them",
      {"derail zoo --list", "derail zoo --seed 7", "derail zoo --out caught"});
  const auto flags = std::make_shared<ZooFlags>();
  command.flag("--list", flags->list, "Only describe the bugs");
  command.integer("--seed", flags->seed, 0, INT64_MAX, "The seed of the search, as for check");
  command.integer("--runs", flags->runs, 1, 1'000'000'000'000, "Give up on a bug after this many");
  command.text("--bug", flags->bug, "Only this bug");
  command.text("--out", flags->out, "Also shrink each catch, and write it to this folder");
  flags->workers.declare(command);
  command.on_run([flags] { return zoo(*flags); });
}

}  // namespace derail::cli
