#include "props/tools/crash/campaign.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>

#include "model/os/interrupts.h"
#include "props/harness/terminal.h"
#include "props/tools/crash/builtin.h"
#include "props/tools/crash/inject.h"
#include "props/tools/crash/losses.h"
#include "props/tools/crash/story.h"
#include "sim/record/record.h"

namespace derail::props::crash {
namespace {

using Clock = std::chrono::steady_clock;

/// The time for so many checks is held back, to narrow down a failure that comes last.
constexpr int kReservedChecks = 10;

void try_states(const Options& options, Trials& trials, Findings& findings) {
  const auto start = Clock::now();
  const Deadline end = start + options.time;
  const Plan plan = make_plan(trials.run(), options.model, trials.fingerprints(), [&] {
    return interrupted() || Clock::now() > start + options.time / 4;
  });
  trials.set_deadline(end);
  Diagnoser diagnoser(trials, plan);
  const auto first_check = Clock::now();
  std::vector<const State*> queue;
  queue.reserve(plan.states.size());
  for (const PlannedState& planned : plan.states) queue.push_back(&planned.state);
  for (std::size_t next = 0; next < queue.size(); ++next) {
    const State& state = *queue[next];
    if (next < plan.states.size() && diagnoser.is_foregone(state)) {
      queue.push_back(&state);
      continue;
    }
    const auto now = Clock::now();
    const Clock::duration each = (now - first_check) / static_cast<std::int64_t>(trials.checks());
    if (now + std::min<Clock::duration>(each * kReservedChecks, options.time / 5) > end) break;
    show_progress(fmt::format("{} of {} states, {} found", findings.states_tried,
                              plan.states.size(), diagnoser.groups().size()));
    const std::optional<bool> fails = trials.fails(state);
    if (!fails) break;
    ++findings.states_tried;
    if (*fails) diagnoser.add(state);
  }
  show_progress({});
  findings.seconds = std::chrono::duration<double>(Clock::now() - start).count();
  findings.states_total = plan.states.size();
  findings.total_is_known = plan.whole;
  findings.checks = trials.checks();
  if (plan.sampled) {
    findings.notes.push_back(fmt::format(
        "Where more than {} operations were unsynced, each was lost alone and kept alone, but "
        "other combinations were only sampled.",
        kAllSubsetsUpTo));
  }
  for (const Group& group : diagnoser.groups()) {
    Finding finding = explain(trials.run(), group, announcing_verb(options.check));
    keep_evidence(trials, group.first.state, options.out, finding);
    findings.list.push_back(std::move(finding));
  }
}

Findings test_crashes(const Options& options, const std::string& workspace) {
  show_progress("recording " + shown(options.program.at(0)));
  sim::RecordedRun run =
      sim::record({options.program, options.directory, workspace, {}, interrupted});
  show_progress({});
  require_success(run, options.program[0]);
  Findings findings{.steps = run.steps.size(), .notes = run.notes};
  if (run.steps.empty()) {
    findings.notes.push_back(fmt::format(
        "The program changed nothing under {}. Is that where it saves?", run.directory));
  }
  const std::unique_ptr<Checker> checker = checker_for(options.check, run, workspace);
  Trials trials(run, *checker, workspace);
  require_sound_check(trials);
  try_states(options, trials, findings);
  return findings;
}

}  // namespace

void require_outside(const std::string& directory, const std::string& path, std::string_view what) {
  namespace fs = std::filesystem;
  const fs::path relative = fs::weakly_canonical(fs::absolute(path))
                                .lexically_relative(fs::weakly_canonical(fs::absolute(directory)));
  if (*relative.begin() == "..") return;
  throw UsageError(fmt::format(
      "{} is {}, which lies in --dir {}, and derail never writes there. Choose a place outside it.",
      what, path, directory));
}

Findings test_program(const Options& options) {
  if (options.directory.empty()) throw UsageError("--dir is empty");
  if (options.out.empty()) throw UsageError("--out is empty");
  require_outside(options.directory, options.out, "--out");
  require_outside(options.directory, TemporaryDirectory::usual_parent(), "TMPDIR");
  const TemporaryDirectory workspace("crash");
  Findings findings = options.injection ? test_failed_calls(options, workspace.path())
                                        : test_crashes(options, workspace.path());
  const CheckCommand& check = options.check;
  if (!check.text.empty() && !check.persistent && check.text.find("{}") == std::string::npos) {
    findings.notes.emplace_back("The check has no {}, so it is not told where each state is.");
  }
  return findings;
}

}  // namespace derail::props::crash
