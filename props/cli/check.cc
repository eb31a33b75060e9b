#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <filesystem>

#include "model/backends/local.h"
#include "model/env/error.h"
#include "model/env/files.h"
#include "model/env/hash.h"
#include "model/os/interrupts.h"
#include "model/text/words.h"
#include "model/zero/config/deepspeed_json.h"
#include "props/cli/commands.h"
#include "props/cli/findings.h"
#include "props/cli/tensors.h"
#include "props/harness/terminal.h"
#include "sim/fault_plan.h"

namespace derail::cli {
namespace {

using namespace std::chrono_literals;

constexpr auto kDefaultSearchTime = 30s;
/// In the order of props::SearchStrategy, and then the one that is not drawn at random.
const std::vector<std::string> kStrategies = {"mixed", "random", "pct", "swarm", "exhaustive"};

struct CheckFlags {
  std::string suite;
  std::optional<std::int64_t> runs;
  std::optional<std::chrono::milliseconds> time;
  std::int64_t seed = 1;
  std::string config;
  std::string storage;
  std::string strategy = "mixed";
  std::int64_t bound = props::ExhaustiveBounds().preemptions;
  std::int64_t length = props::ExhaustiveBounds().length;
  std::string bug;
  std::string out = "derail-out";
  std::string digests;
  WorkerFlags workers;
  ReportFlags reports;

  bool exhaustive() const { return strategy == "exhaustive"; }
};

Json load_config(const std::string& path) {
  Json config = read_json_file(path);
  for (const std::string& note : read_deepspeed_config(JsonView(config, path)).notes) {
    stderr_log().info(note);
  }
  return config;
}

props::SearchOptions search_options(const CheckFlags& flags) {
  if (flags.runs && flags.time) throw UsageError("give --runs or --time, not both");
  if (flags.exhaustive() && (flags.runs || !flags.config.empty() || !flags.digests.empty())) {
    throw UsageError(
        "--strategy exhaustive has its own scenarios: leave out --runs, --config and "
        "--digests");
  }
  if (flags.suite.empty()) {
    prefer_tensors();
    if (!flags.config.empty()) require_tensors("--config");
  }
  props::SearchOptions options{.suites = props::all_suites(),
                               .seed = static_cast<std::uint64_t>(flags.seed),
                               .run = {.device = flags.workers.device},
                               .runs = flags.runs,
                               .keep_digests = !flags.digests.empty(),
                               .workers = flags.workers.plan()};
  if (!flags.suite.empty()) options.suites = {props::find_suite(flags.suite, "--suite")};
  if (!flags.bug.empty()) options.run.bug = &props::find_bug(flags.bug, "--bug");
  if (!flags.config.empty()) options.space.config = load_config(flags.config);
  if (!flags.storage.empty()) {
    const auto& names = sim::profile_names();
    options.space.storage =
        static_cast<sim::Profile>(std::ranges::find(names, flags.storage) - names.begin());
  }
  options.workers.time_limit = flags.time;
  if (flags.exhaustive()) {
    std::erase_if(options.suites, [](const auto& listed) { return !listed.enumerate; });
    if (options.suites.empty()) {
      throw UsageError(fmt::format("the {} suite has no exhaustive search", flags.suite));
    }
    return options;
  }
  options.strategy = static_cast<props::SearchStrategy>(
      std::ranges::find(kStrategies, flags.strategy) - kStrategies.begin());
  if (!flags.runs && !flags.time) options.workers.time_limit = kDefaultSearchTime;
  return options;
}

/// Never replaces a different scenario, which may be the only record of a rare failure.
std::string write_scenario(const std::string& directory, const props::Scenario& scenario) {
  const std::string text = props::format_scenario(scenario);
  for (int number = 1;; ++number) {
    std::string path = join_path(
        directory, scenario.found + (number == 1 ? "" : fmt::format("-{}", number)) + ".json");
    std::error_code ignored;
    if (!std::filesystem::exists(path, ignored)) {
      props::write_output(path, text);
      return path;
    }
    try {
      if (props::format_scenario(props::read_scenario(path)) == text) return path;
    } catch (const UsageError&) {
      // Not ours, so it stays.
    }
  }
}

/// "name 12, name 3", wrapped, under a label.
std::string count_lines(std::string_view label, const props::Counts& counts) {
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

void describe_coverage(const props::SearchOptions& options, const props::SearchResult& found,
                       Result& result) {
  props::Tally tally = found.tally;
  std::vector<props::Invariant> invariants = {props::kNoCrash, props::kNoDeadlock,
                                              props::kCollectivesMatch};
  for (const props::ListedSuite& listed : options.suites) {
    for (const props::Invariant& invariant : listed.suite->invariants()) {
      if (std::ranges::count(invariants, invariant.name, &props::Invariant::name) == 0) {
        invariants.push_back(invariant);
      }
    }
  }
  result.text += count_lines("suites", tally.suites) + count_lines("storage", tally.storage) +
                 count_lines("faults", tally.faults) + "\nevaluated  invariant\n";
  for (const props::Invariant& invariant : invariants) {
    result.text +=
        fmt::format("{:>9}  {}\n", tally.invariants[std::string(invariant.name)], invariant.name);
  }
  std::vector<std::string> unreached;
  for (const auto& [name, hits] : tally.probes) {
    if (hits == 0) unreached.push_back(name);
  }
  result.text += fmt::format("\n{} of {} probes reached", tally.probes.size() - unreached.size(),
                             tally.probes.size());
  // The list would bury a failure, and a search that one ended early has missed most.
  const bool listed = !unreached.empty() && found.findings.empty();
  result.text += listed ? "; never reached:\n" + indented(unreached) + "\n" : "\n\n";
  result.json.update({{"events", tally.events},
                      {"suites", tally.suites},
                      {"storage", tally.storage},
                      {"faults", tally.faults},
                      {"invariants", tally.invariants},
                      {"probes", tally.probes},
                      {"probes_not_reached", unreached}});
}

/// Without --suite, all suites are meant, and a program without LibTorch lacks some.
void describe_absent_suites(const CheckFlags& flags, Result& result) {
  std::vector<std::string> absent;
  if (flags.suite.empty()) absent = props::suite_names();
  for (const props::ListedSuite& listed : props::all_suites()) {
    std::erase(absent, listed.suite->name());
  }
  result.json["suites_needing_tensors"] = absent;
  if (absent.empty()) return;
  result.text += fmt::format("Not run: the {} suites need tensors. {}\n\n",
                             fmt::join(absent, " and "), kHowToGetTensors);
}

void describe_bounds(const CheckFlags& flags, const props::SearchResult& found, Result& result) {
  for (const auto& [suite, scenarios] : found.covered) {
    const std::uint64_t runs =
        found.tally.suites.contains(suite) ? found.tally.suites.at(suite) : 0;
    result.text +=
        props::find_suite(suite, "--suite").explores
            ? fmt::format("{}: {} in {}: every schedule of up to {}, with every crash point\n",
                          suite, counted(scenarios, "scenario"), counted(runs, "run"),
                          counted(flags.bound, "preemption"))
            : fmt::format("{}: {}: every sequence of up to {}\n", suite,
                          counted(scenarios, "scenario"), counted(flags.length, "call"));
  }
  if (!found.complete) result.text += "It stopped before it had covered them all.\n";
  result.text += "\n";
  result.json["exhaustive"] = {{"bound", flags.bound},
                               {"length", flags.length},
                               {"scenarios", found.covered},
                               {"complete", found.complete}};
}

props::ReportCase describe_finding(const CheckFlags& flags, const props::Finding& finding,
                                   Result& result) {
  const props::Scenario& scenario = finding.scenario;
  const std::string file = write_scenario(flags.out, scenario);
  std::vector<std::string> story = finding.story;
  story.push_back(
      fmt::format("derail replay {}{}", props::shell_quoted(file),
                  flags.workers.device == "cpu" ? "" : " --device " + flags.workers.device));
  result.text += fmt::format(
      "FAILED {}   {} suite, seed {}, run {}{}\n{}\n", scenario.found, scenario.suite, flags.seed,
      finding.run,
      finding.original_events == 0
          ? ""
          : fmt::format(", shrunk from {} events to {}", finding.original_events, finding.events),
      indented(story));
  result.json["violations"].push_back({{"invariant", scenario.found},
                                       {"file", file},
                                       {"suite", scenario.suite},
                                       {"seed", flags.seed},
                                       {"run", finding.run},
                                       {"explanation", finding.explanation},
                                       {"story", finding.story}});
  return {scenario.suite, scenario.found, true, finding.explanation, story};
}

void write_digests(const std::string& path, const props::SearchResult& found) {
  std::string lines;
  for (const auto& [run, digest] : found.digests) {
    lines += fmt::format("{} {}\n", run, to_hex(digest));
  }
  props::write_output(path, lines);
}

Result check(const CheckFlags& flags) {
  const props::SearchOptions options = search_options(flags);
  catch_interrupts();
  const auto started = std::chrono::steady_clock::now();
  props::SearchResult found =
      flags.exhaustive() ? props::search_exhaustively(options, {static_cast<int>(flags.bound),
                                                                static_cast<int>(flags.length)})
                         : props::search(options);
  const std::chrono::duration<double> took = std::chrono::steady_clock::now() - started;
  if (!found.findings.empty() && !interrupted()) {
    props::show_progress("shrinking " + counted(found.findings.size(), "failure"));
    props::shrink_findings(options, found.findings);
  }

  Result result{.json = {{"runs", found.tally.runs},
                         {"violations", Json::array()},
                         {"digest", to_hex(found.tally.digest)},
                         {"seed", flags.seed},
                         {"seconds", took.count()},
                         {"interrupted", interrupted()}}};
  describe_coverage(options, found, result);
  describe_absent_suites(flags, result);
  if (flags.exhaustive()) describe_bounds(flags, found, result);
  std::vector<props::ReportCase> cases;
  for (const props::Finding& finding : found.findings) {
    cases.push_back(describe_finding(flags, finding, result));
    if (!finding.lost_worker) flags.reports.add_events(cases.back(), finding.scenario, options.run);
  }
  for (const auto& [suite, runs] : found.tally.suites) {
    if (std::ranges::count(cases, suite, &props::ReportCase::group) > 0) continue;
    cases.push_back({suite, "every invariant", false, counted(runs, "run") + ", no violation"});
  }
  flags.reports.write("derail check", cases);
  if (options.keep_digests) write_digests(flags.digests, found);

  result.text += fmt::format(
      "{}{} in {:.1f} s, {}   seed {}, digest {}\n", interrupted() ? "Interrupted: " : "",
      counted(found.tally.runs, "run"), took.count(),
      found.findings.empty() ? "no violation" : counted(found.findings.size(), "violation"),
      flags.seed, to_hex(found.tally.digest));
  // A search that did not do what was asked must not turn a CI green.
  const bool cut_short =
      interrupted() || found.tally.runs == 0 || (flags.exhaustive() && !found.complete);
  result.status = !found.findings.empty() ? Status::found
                  : cut_short             ? Status::could_not_run
                                          : Status::held;
  return result;
}

}  // namespace

void add_check_command(Command& derail) {
  Command command = derail.add_command(
      "check", "Search simulated runs for violations, and shrink each into a scenario file",
      {"derail check", "derail check --suite checkpoint --storage nfs --time 5m --seed 7",
       "derail check --config ds_config.json --runs 2000 --junit derail.xml",
       "derail check --suite zero --strategy exhaustive --length 2"});
  const auto flags = std::make_shared<CheckFlags>();
  command.choice("--suite", flags->suite, props::suite_names(), "Only this suite");
  command.integer("--runs", flags->runs, 1, 1'000'000'000'000, "Make exactly this many runs");
  command.duration("--time", flags->time, "Search until a violation, or this long (default 30s)");
  command.integer("--seed", flags->seed, 0, INT64_MAX, "The same seed gives the same runs");
  command.text("--config", flags->config, "Search around this DeepSpeed config");
  command.choice("--storage", flags->storage, {"posix", "nfs", "object"}, "Only this storage");
  command.choice("--strategy", flags->strategy, kStrategies, "How runs are chosen");
  command.integer("--bound", flags->bound, 0, 8, "For exhaustive: the most preemptions in a run");
  command.integer("--length", flags->length, 1, 10, "For exhaustive: the most calls to the engine");
  command.text("--bug", flags->bug, "Plant a known bug; `derail zoo --list` names them");
  command.text("--out", flags->out, "The folder for scenario files");
  command.text("--digests", flags->digests, "Write each run's number and digest to this file");
  flags->workers.declare(command);
  flags->reports.declare(command);
  command.on_run([flags] { return check(*flags); });
}

}  // namespace derail::cli
