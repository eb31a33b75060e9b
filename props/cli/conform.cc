#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <set>

#include "model/env/error.h"
#include "model/env/files.h"
#include "model/os/interrupts.h"
#include "model/text/words.h"
#include "props/cli/baseline_flags.h"
#include "props/cli/command.h"
#include "props/cli/commands.h"
#include "props/cli/conform_coverage.h"
#include "props/cli/findings.h"
#include "props/harness/terminal.h"
#include "props/tools/conform/baseline.h"
#include "props/tools/conform/ranks.h"
#include "props/tools/conform/search.h"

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

/// A finding as the user gets it.
struct Reported {
  const Finding* finding = nullptr;
  std::string script;
  bool known = false;
  bool fails = false;
};

std::vector<Reported> write_scripts(const std::vector<Finding>& findings, const Baseline& baseline,
                                    const ConformArguments& arguments) {
  std::vector<Reported> all;
  std::multiset<std::string> stems;
  for (const Finding& finding : findings) {
    std::string stem = fmt::format("{}-{}{}", arguments.framework(),
                                   finding.kind == Kind::refused ? "refused-" : "", finding.name());
    stems.insert(stem);
    if (stems.count(stem) > 1) stem += fmt::format("-{}", stems.count(stem));
    const bool known = baseline.covers(finding);
    all.push_back({.finding = &finding,
                   .script = join_path(arguments.out, stem + ".py"),
                   .known = known,
                   .fails = !known && (is_fault(finding.kind) || arguments.strict)});
    props::write_output(all.back().script, finding.script);
  }
  return all;
}

std::string_view heading_of(Kind kind) {
  constexpr std::string_view kHeadings[] = {
      "Wrong under its own documented use",
      "Results that change with the stage",
      "Differences from derail's stricter contract",
      "Loud refusals",
  };
  return kHeadings[static_cast<std::size_t>(kind)];
}

std::vector<std::string> story_of(const Reported& reported, const ConformArguments& arguments) {
  std::vector<std::string> story = reported.finding->story();
  story.push_back(fmt::format("{} {}", props::shell_quoted(arguments.ranks.python),
                              props::shell_quoted(reported.script)));
  return story;
}

/// What fails is told in full, and the rest in two lines each.
std::string findings_text(const std::vector<Reported>& all, const ConformArguments& arguments) {
  std::string text;
  std::optional<Kind> section;
  for (const Reported& reported : all) {
    const Finding& finding = *reported.finding;
    if (section != finding.kind) text += fmt::format("\n== {} ==\n", heading_of(finding.kind));
    section = finding.kind;
    const std::string title =
        fmt::format("{}   {}", finding.name(), describe_stages(finding.stages));
    if (reported.fails) {
      text += fmt::format("\nFAILED {}\n  {}\n  {}\n", title, finding.headline(),
                          fmt::join(story_of(reported, arguments), "\n  "));
    } else {
      text += fmt::format(
          "{}{}\n  {}\n", reported.known ? "known " : "", title,
          finding.kind == Kind::refused ? finding.outcome().message : finding.headline());
    }
  }
  return text;
}

std::vector<props::ReportCase> cases_of(const std::vector<Reported>& all,
                                        const ConformArguments& arguments) {
  std::vector<props::ReportCase> cases;
  for (const Reported& reported : all) {
    const Finding& finding = *reported.finding;
    cases.push_back({.group = fmt::format("conform.{}", name_of(finding.kind)),
                     .name = finding.name(),
                     .failed = reported.fails,
                     .headline = finding.headline(),
                     .story = story_of(reported, arguments)});
  }
  return cases;
}

Result report(const SearchResult& found, const Description& target, const Baseline& baseline,
              const ConformArguments& arguments) {
  const std::vector<Reported> all = write_scripts(found.findings, baseline, arguments);
  std::vector<props::ReportCase> cases = cases_of(all, arguments);
  const auto failures = std::ranges::count_if(all, &Reported::fails);
  const std::vector<std::string> unseen = baseline.unseen(found.findings);

  Result result{.status = failures > 0 ? Status::found : Status::held};
  result.text = fmt::format("{} on {}, {}\n{}\n", target.title(), counted(arguments.world, "rank"),
                            arguments.ranks.device, findings_text(all, arguments));
  result.text += unseen_line(unseen);
  const ConformCoverage coverage{found.coverage, target, arguments.ranks};
  if (cases.empty() && found.coverage.loops > 0) {
    cases.push_back(
        {.group = "conform", .name = arguments.framework(), .story = coverage.tested()});
  }
  describe_scope(coverage.tested(), coverage.gaps(), result, cases);
  result.text += fmt::format(
      "{}{} on {}, seed {}: {}, {} failing{}\n", found.interrupted ? "Interrupted after " : "",
      counted(found.runs, "loop"), counted(found.engines_started, "engine"), arguments.seed,
      counted(all.size(), "finding"), failures,
      all.empty() ? "" : fmt::format("; each has a script in {}", arguments.out));

  result.json.update({{"framework", arguments.framework()},
                      {"versions", target.versions},
                      {"world", arguments.world},
                      {"device", arguments.ranks.device},
                      {"seed", arguments.seed},
                      {"runs", found.runs},
                      {"engines", found.engines_started},
                      {"interrupted", found.interrupted},
                      {"notes", target.notes},
                      {"not_seen", unseen},
                      {"covered", coverage.json()},
                      {"findings", Json::array()}});
  for (const Reported& reported : all) {
    Json& json = result.json["findings"].emplace_back(to_json(*reported.finding));
    json.update(
        {{"fails", reported.fails}, {"known", reported.known}, {"script", reported.script}});
  }
  if (found.interrupted) withhold_pass("conform", "the search was interrupted.", result, cases);
  arguments.reports.write("derail conform: " + target.title(), cases);
  return result;
}

Result conform(const ConformArguments& arguments) {
  auto baseline = arguments.baselines.read<Baseline>(arguments.framework());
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
  if (!arguments.baselines.write_to.empty() && !found.interrupted) {
    baseline = arguments.baselines.write<Baseline>(found.findings, arguments.framework());
  }
  return report(found, description, baseline, arguments);
}

}  // namespace

void add_conform_command(Command& derail) {
  Command command = derail.add_command(
      "conform", "Test an installed framework against the window contract",
      {"derail conform deepspeed --python .venv/bin/python --time 120s",
       "derail conform deepspeed --config ds_config.json",
       "derail conform deepspeed --runs 300 --write-baseline known.json",
       "derail conform deepspeed --runs 300 --baseline known.json", "derail conform fsdp2"});
  const auto arguments = std::make_shared<ConformArguments>();
  RankOptions& ranks = arguments->ranks;
  command.required_text("FRAMEWORK", ranks.framework,
                        "deepspeed, fsdp2, ddp, or the path of a driver of your own");
  command.text("--python", ranks.python, "The Python that has the framework (default python3)");
  command.text("--config", ranks.config_file, "Search around this DeepSpeed config");
  command.integer("--gas", ranks.gas, 1, INT32_MAX,
                  "Only this gradient accumulation, whatever the config says");
  command.duration("--time", arguments->time,
                   "Search this long once the ranks are up (default 60s)");
  command.integer("--runs", arguments->runs, 1, 1'000'000'000, "Try this many loops");
  command.integer("--seed", arguments->seed, 0, INT64_MAX, "Chooses the loops (default 1)");
  command.integer("--world", arguments->world, 1, kMostRanks, "The number of ranks (default 2)");
  command.choice("--device", ranks.device, {"cpu", "cuda"}, "cuda needs a GPU for each rank");
  command.duration("--hang-after", arguments->hang_after,
                   "A loop that takes longer has hung (default 30s)");
  command.flag("--strict", arguments->strict, "Also fail on mere differences and on refusals");
  arguments->baselines.declare(command);
  command.text("--out", arguments->out, "The folder for scripts (default derail-out)");
  arguments->reports.declare(command);
  command.on_run([arguments] {
    return reporting_errors(arguments->reports, "conform", [&] { return conform(*arguments); });
  });
}

}  // namespace derail::cli
