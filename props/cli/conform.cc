#include <fmt/format.h>

#include <cstdint>
#include <filesystem>
#include <memory>

#include "model/env/error.h"
#include "model/os/interrupts.h"
#include "props/cli/command.h"
#include "props/cli/commands.h"
#include "props/cli/shared_flags.h"
#include "props/cli/verdict.h"
#include "props/tools/conform/report.h"

namespace derail::cli {
namespace {

using namespace props::conform;

constexpr std::chrono::seconds kDefaultTime(60);
constexpr std::int64_t kMostRanks = 8;

struct ConformArguments {
  RankOptions ranks;
  std::int64_t world = 2;
  std::optional<std::chrono::milliseconds> time;
  std::optional<std::chrono::milliseconds> hang_after;
  std::optional<std::int64_t> runs;
  std::int64_t seed = 1;
  std::string out = "derail-out";
  BaselineFlags baselines;
  ReportFlags reports;
  bool strict = false;

  std::string framework() const { return std::filesystem::path(ranks.framework).stem().string(); }
};

Result conform(const ConformArguments& arguments) {
  const props::Baseline baseline = arguments.baselines.open(baseline_format(arguments.framework()));
  RankOptions ranks = arguments.ranks;
  ranks.world = static_cast<int>(arguments.world);
  ranks.hang_after = arguments.hang_after.value_or(ranks.hang_after);
  SearchOptions options{.seed = static_cast<std::uint64_t>(arguments.seed),
                        .runs = arguments.runs,
                        .time = arguments.time};
  if (!options.runs && !options.time) options.time = kDefaultTime;

  catch_interrupts();
  const std::unique_ptr<Target> target = start_ranks(ranks);
  const Description& description = target->description();
  for (const std::string& note : description.notes) fmt::print(stderr, "note: {}\n", note);
  const SearchResult found = search(*target, options);

  if (found.coverage.loops == 0 && !found.interrupted) {
    throw Error(fmt::format("{} ran no loop to its end: {}", description.title(),
                            describe(found.findings.at(0).outcome())));
  }
  const props::Report report =
      report_of(found, description, baseline,
                {arguments.framework(), ranks, options.seed, arguments.strict, arguments.out});
  arguments.reports.write(report);
  return result_of(report);
}

}  // namespace

void add_conform_command(Command& derail) {
  Command command = derail.add_command(
      "conform", "Find training loops in which an installed framework drops or doubles a gradient",
      {"derail conform deepspeed --python .venv/bin/python --time 120s",
       "derail conform deepspeed --config ds_config.json",
       "derail conform deepspeed --runs 300 --write-baseline known.json",
       "derail conform deepspeed --runs 300 --baseline known.json", "derail conform fsdp2"});
  const auto arguments = std::make_shared<ConformArguments>();
  RankOptions& ranks = arguments->ranks;
  command.required_text("FRAMEWORK", ranks.framework,
                        "deepspeed, fsdp2, ddp, or the path of a driver of your own");
  command.text("--python", ranks.python, "The Python in which the framework is installed");
  command.text("--config", ranks.config_file, "Test this DeepSpeed config, and variations of it");
  command.integer("--gas", ranks.gas, 1, INT32_MAX,
                  "Use this many gradient accumulation steps, whatever the config says");
  command.duration("--time", arguments->time,
                   "Search this long once the ranks are up (default 60s)");
  command.integer("--runs", arguments->runs, 1, 1'000'000'000,
                  "Try this many random loops. Common loops are tried between them");
  command.integer("--seed", arguments->seed, 0, INT64_MAX, "The same seed gives the same loops");
  command.integer("--world", arguments->world, 1, kMostRanks, "The number of ranks");
  command.choice("--device", ranks.device, {"cpu", "cuda"}, "cuda needs a GPU for each rank");
  command.duration("--hang-after", arguments->hang_after,
                   "A loop that takes longer has hung (default 30s)");
  command.flag("--strict", arguments->strict,
               "Also fail if the framework refuses a loop, or only behaves differently from "
               "derail's engine");
  arguments->baselines.declare(command);
  command.text("--out", arguments->out, "Where to write a script that reproduces each finding");
  arguments->reports.declare(command);
  command.on_run([arguments] {
    return reporting_errors(arguments->reports, "conform", [&] { return conform(*arguments); });
  });
}

}  // namespace derail::cli
