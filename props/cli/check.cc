#include <fmt/format.h>

#include <algorithm>

#include "model/backends/local.h"
#include "model/env/error.h"
#include "model/env/hash.h"
#include "model/os/interrupts.h"
#include "model/text/words.h"
#include "model/zero/config/deepspeed_json.h"
#include "props/cli/commands.h"
#include "props/cli/shared_flags.h"
#include "props/cli/tensors.h"
#include "props/cli/verdict.h"
#include "props/harness/terminal.h"
#include "props/tools/check/report.h"
#include "sim/fault_plan.h"

namespace derail::cli {
namespace {

using namespace std::chrono_literals;

constexpr auto kDefaultSearchTime = 30s;
constexpr std::int64_t kMostGas = 1 << 20;
/// In the order of props::SearchStrategy, and then the one that is not drawn at random.
const std::vector<std::string> kStrategies = {"guided", "mixed", "random",
                                              "pct",    "swarm", "exhaustive"};

struct CheckFlags {
  std::string suite;
  std::optional<std::int64_t> runs;
  std::optional<std::chrono::milliseconds> time;
  std::int64_t seed = 1;
  std::string config;
  std::optional<std::int64_t> gas;
  std::string storage;
  std::string strategy = "guided";
  std::int64_t bound = props::ExhaustiveBounds().preemptions;
  std::int64_t length = props::ExhaustiveBounds().length;
  std::int64_t detours = props::ExhaustiveBounds().detours;
  std::string bug;
  std::string out = "derail-out";
  std::string digests;
  bool counters = false;
  WorkerFlags workers;
  ReportFlags reports;

  bool exhaustive() const { return strategy == "exhaustive"; }
};

Json load_config(const CheckFlags& flags) {
  Json config = read_json_file(flags.config);
  const JsonView view(config, flags.config);
  const DeepSpeedOptions options{.gradient_accumulation_steps = flags.gas};
  std::vector<std::string> notes = read_deepspeed_config(view, options).notes;
  if (!flags.gas && leaves_accumulation_open(view)) {
    // The notes must not name a stand-in that the search does not take.
    Json rest = config;
    rest.erase("gradient_accumulation_steps");
    if (rest.value("train_batch_size", Json()) == "auto") rest.erase("train_batch_size");
    notes = read_deepspeed_config(JsonView(rest, flags.config)).notes;
    notes.emplace_back(R"(the accumulation is "auto", so the search varies it; --gas fixes it.)");
  }
  for (const std::string& note : notes) stderr_log().info(note);
  return config;
}

props::SearchOptions search_options(const CheckFlags& flags) {
  if (flags.runs && flags.time) throw UsageError("give --runs or --time, not both");
  if (flags.exhaustive() &&
      (flags.runs || !flags.config.empty() || flags.gas || !flags.digests.empty())) {
    throw UsageError(
        "--strategy exhaustive has its own scenarios: leave out --runs, --config, --gas and "
        "--digests");
  }
  if (flags.suite.empty()) {
    prefer_tensors();
    if (!flags.config.empty()) require_tensors("--config");
    if (flags.gas) require_tensors("--gas");
  }
  props::SearchOptions options{.suites = props::all_suites(),
                               .seed = static_cast<std::uint64_t>(flags.seed),
                               .run = {.device = flags.workers.device},
                               .runs = flags.runs,
                               .keep_digests = !flags.digests.empty(),
                               .workers = flags.workers.plan()};
  if (!flags.suite.empty()) options.suites = {props::find_suite(flags.suite, "--suite")};
  if (!flags.bug.empty()) options.run.bug = &props::find_bug(flags.bug, "--bug");
  if (options.run.bug != nullptr && !flags.suite.empty()) {
    require_suite_for(*options.run.bug, *options.suites[0].suite, "--bug");
  }
  if (!flags.config.empty()) options.space.config = load_config(flags);
  options.space.gas = flags.gas;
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
  std::optional<props::ExhaustiveBounds> bounds;
  if (flags.exhaustive()) {
    bounds = {static_cast<int>(flags.bound), static_cast<int>(flags.length),
              static_cast<int>(flags.detours)};
  }
  props::SearchResult found =
      bounds ? props::search_exhaustively(options, *bounds) : props::search(options);
  const std::chrono::duration<double> took = std::chrono::steady_clock::now() - started;
  if (!found.findings.empty() && !interrupted()) {
    props::show_progress("shrinking " + counted(found.findings.size(), "failure"));
    props::shrink_findings(options, found.findings);
  }

  const props::CheckCoverage coverage{options, found,        flags.suite.empty(),
                                      bounds,  flags.config, kHowToGetTensors};
  props::Report report = report_of(coverage, took.count(), flags.out);
  if (flags.counters) report.opening = coverage.counters_text();
  for (std::size_t i = 0; i < found.findings.size(); ++i) {
    const props::FailedRun& run = found.findings[i];
    if (!run.lost_worker)
      flags.reports.add_events(report.findings[i].shown, run.scenario, options.run);
  }
  flags.reports.write(report);
  if (options.keep_digests) write_digests(flags.digests, found);
  return result_of(report);
}

}  // namespace

void add_check_command(Command& derail) {
  Command command = derail.add_command(
      "check", "Test derail's own engine and checkpoint manager in the simulator",
      {"derail check", "derail check --suite checkpoint --storage nfs --time 5m --seed 7",
       "derail check --config ds_config.json --runs 2000 --junit derail.xml",
       "derail check --suite zero --strategy exhaustive --length 2"});
  const auto flags = std::make_shared<CheckFlags>();
  command.choice("--suite", flags->suite, props::suite_names(), "Only this suite");
  command.integer("--runs", flags->runs, 1, 1'000'000'000'000, "Make exactly this many runs");
  command.duration("--time", flags->time, "Search until a violation, or this long (default 30s)");
  command.integer("--seed", flags->seed, 0, INT64_MAX, "The same seed gives the same runs");
  command.text("--config", flags->config, "Test this DeepSpeed config, and variations of it");
  command.integer("--gas", flags->gas, 1, kMostGas,
                  "Use this many gradient accumulation steps, whatever the config says");
  command.choice("--storage", flags->storage, {"posix", "nfs", "object"}, "Only this storage");
  command.choice("--strategy", flags->strategy, kStrategies, "How runs are chosen");
  command.integer("--bound", flags->bound, 0, 8, "For exhaustive: the most preemptions in a run");
  command.integer("--length", flags->length, 1, 10, "For exhaustive: the most calls to the engine");
  command.integer("--detours", flags->detours, 0, 8,
                  "For exhaustive: the most task switches and faults in a run of two jobs");
  command.text("--bug", flags->bug, "Plant a known bug; `derail zoo --list` names them");
  command.text("--out", flags->out, "Where to write scenario files, which `derail replay` repeats");
  command.text("--digests", flags->digests, "Write each run's number and digest to this file");
  command.flag("--counters", flags->counters, "Also print how often each thing was reached");
  flags->workers.declare(command);
  flags->reports.declare(command);
  command.on_run(
      [flags] { return reporting_errors(flags->reports, "check", [&] { return check(*flags); }); });
}

}  // namespace derail::cli
